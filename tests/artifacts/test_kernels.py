"""Which kernels are named, and what they take."""

import re
import struct

import pytest

from orchestrator.artifacts.compare import compare_paths
from orchestrator.artifacts.demangle import demangle, template_of
from orchestrator.artifacts.formats.device import images_of
from orchestrator.artifacts.formats.reading import Budget
from orchestrator.artifacts.gate import shortfall
from orchestrator.artifacts.inspection import inspect_file
from orchestrator.artifacts.kernels.names import is_label, plain_name
from tests.artifacts import oracles
from tests.artifacts.pairs import (
    CUDA_LIBRARY,
    CUDA_PARTS,
    FOUR_CHANGES,
    GCC,
    HIP,
    HIP_PARTS,
    OTHER_CHANGES,
    changed,
    compare,
    has_same_kernels,
    only,
    outcome,
    tarred,
    wheel,
)
from tests.needs import lacking

RELOCATABLE = "nvcc -fatbin -rdc=true -arch=sm_80 -o out"
BOTH = pytest.mark.parametrize("compiler", [CUDA_PARTS, HIP_PARTS], ids=["cuda", "hip"])
ALL = pytest.mark.parametrize("compiler", [CUDA_PARTS, HIP_PARTS, RELOCATABLE], ids=["cuda", "hip", "rdc"])


def image(path, arch):
    data = path.read_bytes()
    return next(each.read() for each in images_of(data, Budget(len(data))) if each.arch == arch)


def fatbin(*images):
    """Of (kind, arch's number, content)."""
    entries = b"".join(
        struct.pack("<HHIQ12xI32x", kind, 0x101, 64, len(content), number) + content for kind, number, content in images
    )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


@BOTH
def test_a_constant_shared_memory_a_bound_and_an_immediate_name_their_kernels_and_no_other(build, compiler):
    result = compare(build(f"{compiler} parts.cu"), build(f"{compiler} {FOUR_CHANGES}"))
    assert set(result.same_by_arch.values()) == {False}
    for arch in result.same_by_arch:
        assert changed(result, arch).keys() == {"scales", "shares", "bounded", "multiplies"}
        assert changed(result, arch)["bounded"] == ["resources"]
        assert changed(result, arch)["multiplies"] == ["instructions"]
    assert changed(result, kind="variable") == {}
    assert "unexplained" not in outcome(result)[1]


@ALL
def test_a_kernel_changes_with_the_data_it_reads_and_the_function_it_calls(build, compiler):
    result = compare(build(f"{compiler} parts.cu"), build(f"{compiler} {OTHER_CHANGES}"))
    for arch in result.same_by_arch:
        assert changed(result, arch).keys() == {"indexes", "looks_up", "calls", "says", "stacks"}
        assert [changed(result, arch)[name] for name in ("indexes", "looks_up", "says")] == [["constants"]] * 3
        assert changed(result, arch, "variable").keys() == {"indexed", "table"}


def test_without_ptx_every_kernel_that_indexes_constant_memory_is_named(build):
    old, new = (image(build(f"{CUDA_PARTS} {source}"), "sm_80") for source in ("parts.cu", OTHER_CHANGES))
    assert changed(compare(old, new)).keys() == {"indexes", "indexes_beside", "looks_up", "calls", "says", "stacks"}


@ALL
def test_reordering_functions_and_renaming_the_file_keep_the_kernels(build, compiler):
    result = compare(build(f"{compiler} parts.cu"), build(f"cp parts.cu re2named.cu; {compiler} -DREORDER re2named.cu"))
    assert (result.verdict, result.kernels, result.same_device_code) == ("different", [], True)
    assert "device-layout" in outcome(result)[1]
    assert has_same_kernels(result)


@BOTH
def test_two_kernels_that_swap_their_strings_are_both_named(build, compiler):
    for arch in ["sm_80", "sm_120"] if compiler == CUDA_PARTS else ["gfx90a"]:
        old = image(build(f"{compiler} parts.cu"), arch)
        swapped = re.sub(rb"first %f|other %f", lambda it: b"other %f" if it[0] == b"first %f" else b"first %f", old)
        assert changed(compare(old, swapped)) == {"says": ["constants"], "repeats": ["constants"]}


def test_line_info_is_named_and_changes_no_kernel(build):
    result = compare(build(f"{CUDA_PARTS} parts.cu"), build(f"{CUDA_PARTS} parts.cu -lineinfo"))
    assert "-lineinfo" in only(result, "debug-info").detail
    assert "unexplained" not in outcome(result)[1]
    assert has_same_kernels(result)


def test_another_toolkits_ptx_is_the_same_if_only_comments_differ_or_its_machine_code_is(build):
    cubin, ptx = (image(build(f"{CUDA_PARTS} parts.cu"), arch) for arch in ("sm_80", "compute_80"))
    version = re.search(rb"\.version (\S+)", ptx)[1].decode()
    older = re.sub(rb"\.version \S+", b".version 8.7", ptx).replace(b"\nret;", b"\n//\nret;")
    result = compare(fatbin((1, 80, older)), fatbin((1, 80, ptx)))
    assert only(result, "needs-versions").detail == f"PTX 8.7 -> {version}"
    assert has_same_kernels(result)

    reworded = older.replace(b".reg .f32", b".reg .b32")
    older_cubin = cubin.replace(b"Cuda compilation tools", b"CUDA compilation tools")
    assert has_same_kernels(
        compare(fatbin((2, 80, older_cubin), (1, 80, reworded)), fatbin((2, 80, cubin), (1, 80, ptx)))
    )
    # Alone, or from the same toolkit, other PTX is other code.
    assert not has_same_kernels(compare(fatbin((1, 80, reworded)), fatbin((1, 80, ptx))))
    edited = ptx.replace(b".reg .f32", b".reg .b32")
    assert not has_same_kernels(
        compare(fatbin((2, 80, older_cubin), (1, 80, edited)), fatbin((2, 80, cubin), (1, 80, ptx)))
    )


@pytest.mark.parametrize("arch", ["sm_80", "compute_80"])
def test_an_image_embedded_as_an_array_is_read(build, tmp_path, arch):
    def embedding(source):
        numbers = ",".join(map(str, image(build(f"{CUDA_PARTS} {source}"), arch)))
        file = tmp_path / f"{len(source)}.c"
        file.write_text(f"const unsigned char code[] = {{{numbers},0}}; const void* get(void) {{ return code; }}")
        return build(f"gcc -shared -fPIC -o out {file}")

    result = compare(embedding("parts.cu"), embedding(FOUR_CHANGES))
    assert changed(result).keys() == {"scales", "shares", "bounded", "multiplies"}
    assert result.same_by_arch == {arch: False}


def test_libraries_that_differ_by_the_version_in_their_names_are_paired(build, tmp_path):
    library = build(CUDA_LIBRARY).read_bytes()
    for version in "23":
        (tmp_path / version).mkdir()
        (tmp_path / version / f"libk.so.1.{version}").write_bytes(library)
    (in_folders,) = compare_paths(tmp_path / "2", tmp_path / "3").artifacts
    assert (in_folders.same_bytes, outcome(in_folders)) == (True, ("different", {"content"}))
    in_archives = compare(*(tarred({f"libk.so.1.{version}": library}) for version in "23"))
    assert (in_archives.same_host_code, in_archives.same_device_code) == (True, True)
    assert has_same_kernels(in_archives)


def test_kernels_that_move_to_a_file_of_another_name_are_the_same(build, tmp_path):
    old, other = (build(command).read_bytes() for command in (HIP, f"{HIP} -DSTEP=7"))
    assert has_same_kernels(compare(wheel({"a.o": old}), wheel({"b.o": old})))
    assert not has_same_kernels(compare(wheel({"a.o": old}), wheel({"b.o": other})))
    assert not has_same_kernels(compare(wheel({"a.o": old, "b.o": other}), wheel({"a.o": other, "b.o": old})))
    for name, content in (("a", old), ("b", old), ("c", other)):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.o").write_bytes(content)
    assert shortfall(compare_paths(tmp_path / "a", tmp_path / "b").artifacts, "same-kernels") is None
    assert shortfall(compare_paths(tmp_path / "a", tmp_path / "c").artifacts, "same-kernels")


def test_what_cannot_be_read_never_has_the_same_kernels(build):
    library = {"x.so": build(CUDA_LIBRARY).read_bytes()}
    bitcode = [build(f"{HIP} -fgpu-rdc{option}").read_bytes() for option in ("", " -DSTEP=7")]
    cubin = image(build(f"{CUDA_PARTS} parts.cu"), "sm_80")
    for old, new in (bitcode, (b"\0blob", b"\0blub"), (cubin, cubin[:-200])):
        assert not has_same_kernels(compare(wheel(library | {"k": old}), wheel(library | {"k": new})))
        assert not has_same_kernels(compare(wheel(library), wheel(library | {"k": new})))
    assert not has_same_kernels(compare(build(f"{GCC} host.cpp"), build(f"{GCC} host.cpp -DGROW")))
    assert has_same_kernels(compare(wheel(library | {"a.py": b"1"}), wheel(library | {"a.py": b"2"})))


@BOTH
def test_resources_agree_with_the_vendors_tools(build, compiler):
    if not oracles.tool(name := "cuobjdump" if compiler == CUDA_PARTS else "llvm-readelf"):
        lacking(f"this machine has no {name}")
    path = build(f"{compiler} {OTHER_CHANGES}")
    theirs = oracles.their_resources(path)
    assert len(theirs) == 24
    assert all(any(row[column] for row in theirs) for column in (2, 3, 4))
    assert oracles.our_resources(path) == theirs


@BOTH
def test_changed_instructions_agree_with_a_disassembly(build, compiler, monkeypatch):
    if not oracles.tool(name := "nvdisasm" if compiler == CUDA_PARTS else "llvm-objdump"):
        lacking(f"this machine has no {name}")
    monkeypatch.setenv("PATH", ":".join(map(str, oracles.WHEEL_PROGRAMS)), prepend=":")
    theirs, ours, _ = oracles.changed_instructions(build(f"{compiler} parts.cu"), build(f"{compiler} {OTHER_CHANGES}"))
    assert len(theirs) == 4
    assert ours == theirs


@BOTH
def test_a_thread_limit_is_read_and_an_unbounded_stack_is_unknown(build, compiler):
    (binary,) = inspect_file(build(f"{compiler} parts.cu -DRECURSE")).binaries
    for arch, kernels in binary.kernels.items():
        by_name = {template_of(kernel.name): kernel for kernel in kernels}
        assert by_name["bounded"].max_threads == 128
        assert by_name["recurses"].stack_bytes is None
        assert (by_name["shares"].registers is None) == arch.startswith("compute_")


def test_before_the_device_link_only_a_kernel_that_calls_nothing_has_a_known_stack(build):
    (binary,) = inspect_file(build(f"{RELOCATABLE} {OTHER_CHANGES}")).binaries
    stacks = {template_of(kernel.name): kernel.stack_bytes for kernel in binary.kernels["sm_80"]}
    assert stacks["calls"] is None
    assert stacks["stacks"] >= 4 * 99


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        (
            b"_ZN3ns132_GLOBAL__N__0530a86f_4_r_cu_coef4anonEPf",
            b"_ZN3ns1102_GLOBAL__N__8e691f7d_69_%b_cu_1234abcd4anonEPf" % (b"x" * 66),
            "ns1::(anonymous namespace)::anon(float*)",
        ),
        (b"__nv_static_21__0530a86f_4_r_cu_coef__Z1kv", b"_Z1kv", "k()"),
        (b"_ZL1kv.intern.7b1163aea0e7c309", b"_ZL1kv.intern.1c09dc4246d9463", "k()"),
        (b"_ZN3cub17CUB_200500_800_NS1kEv", b"_ZN3cub21CUB_300001_SM_800_9001kEv", "cub::CUB_NS::k()"),
    ],
)
def test_a_name_does_not_depend_on_the_source_file_or_the_toolkit(old, new, name):
    assert demangle(plain_name(old)) == demangle(plain_name(new)) == name


def test_what_the_compiler_named_is_a_label():
    assert all(map(is_label, [b"$str$2", b"_Z1kv$290", b"_Z1kv.const_opt.0.8", b"__unnamed_1", b".str.3"]))
    assert not any(map(is_label, [b"table", b"_ZL2ro.static.7b1163aea0e7c309"]))


def test_only_a_string_that_is_wholly_a_source_files_path_may_change(build):
    cubin = image(build(f"{CUDA_PARTS} parts.cu"), "sm_80")
    strings = (b"k/one.cu", b"k/two.cu", b"to one.c", b"to two.c")
    one, two, first, second = (cubin.replace(b"first %f", string) for string in strings)
    assert has_same_kernels(compare(one, two))
    assert changed(compare(first, second)) == {"says": ["constants"]}


def test_a_statement_of_ptx_that_is_not_understood_still_counts(build):
    ptx = image(build(f"{CUDA_PARTS} parts.cu"), "compute_80")
    assert not has_same_kernels(compare(ptx, ptx.replace(b"\n.const", b'\n.pragma "nounroll";\n.const', 1)))


def test_ptx_saved_on_windows_has_the_same_kernels(build):
    ptx = build("nvcc -ptx -o out parts.cu").read_bytes()
    assert has_same_kernels(compare(ptx, b"\xef\xbb\xbf" + ptx.replace(b"\n", b"\r\n")))
