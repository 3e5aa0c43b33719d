import io
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from tests.artifacts.pairs import ARM, CLANG, EARLY, ELSEWHERE, GCC, GCC_OBJECT, LATE, compare, names, only, outcome
from tests.needs import need


def test_a_date_is_a_stamp_and_the_build_id_only_follows_from_it(build):
    result = compare(build(EARLY), build(LATE))
    assert outcome(result) == ("stamps-only", {"timestamp"})
    assert (result.same_bytes, result.same_host_code, result.same_device_code) == (False, True, None)
    cause = only(result, "timestamp", ".rodata")
    assert "Jan  1 1970" in cause.detail
    assert "SOURCE_DATE_EPOCH" in cause.fix


@pytest.mark.parametrize(
    "command",
    [
        f"{GCC} -g host.cpp",
        f"{GCC} -gdwarf-4 -gz host.cpp",
        f"{GCC_OBJECT} -g3 host.cpp",
        f'{GCC} -DASSERT "$PWD/host.cpp"',
        f'{GCC} -DASSERT -O0 -s "$PWD/host.cpp"',
        f'{GCC_OBJECT} -DASSERT "$PWD/host.cpp"',
        f'{CLANG} -DASSERT -g "$PWD/host.cpp"',
    ],
)
def test_another_build_path_is_a_stamp_even_when_it_moves_addresses(build, command):
    result = compare(build(command), build(command, folder=ELSEWHERE))
    assert outcome(result) == ("stamps-only", {"build-path"})
    assert "-ffile-prefix-map" in result.causes[0].fix


def test_the_fix_for_a_build_path_works(build):
    command = f'{GCC} -g -DASSERT "-ffile-prefix-map=$PWD=." "$PWD/host.cpp"'
    assert compare(build(command), build(command, folder=ELSEWHERE)).verdict == "identical"


@pytest.mark.parametrize(
    ("command", "option"),
    [(f"{GCC} -g", ""), (f"{GCC} -fuse-ld=gold", ""), (f"{CLANG} -g", ""), (f"{GCC_OBJECT} -g", "-g")],
)
def test_stripping_changes_only_debug_info(build, command, option):
    result = compare(build(f"{command} host.cpp"), build(f"{command} host.cpp; strip {option} out"))
    assert outcome(result) == ("stamps-only", {"debug-info"})


def test_a_build_id_is_a_cause_when_nothing_else_differs(build):
    old, new = (build(f"{GCC} host.cpp -Wl,--build-id=0x{digit * 40}") for digit in "12")
    assert outcome(compare(old, new)) == ("stamps-only", {"build-id"})


def test_a_compilers_name_is_a_stamp(build):
    old, new = (build(f"echo '#ident \"acme {n}\"' > ident.h; {GCC} -include ident.h host.cpp") for n in ("1", "2.5"))
    result = compare(old, new)
    assert outcome(result) == ("stamps-only", {"compiler-ident"})
    assert result.causes[0].detail == "'acme 1' -> 'acme 2.5'"


def test_a_clang_style_temporary_name_is_a_stamp(build):
    old, new = (build(f"cp host.cpp host-{id}.cpp; {GCC_OBJECT} host-{id}.cpp") for id in ("1a2b3c", "4d5e6f"))
    assert outcome(compare(old, new)) == ("stamps-only", {"temp-name"})


@pytest.mark.parametrize("command", [GCC, f"{GCC} -s", GCC_OBJECT, f"{GCC_OBJECT} -ffunction-sections", CLANG])
def test_only_the_function_that_grew_is_named_though_others_moved(build, command):
    result = compare(build(f"{command} host.cpp"), build(f"{command} -DGROW host.cpp"))
    assert outcome(result) == ("different", {"host-code"})
    assert result.same_host_code is False
    (change,) = only(result, "host-code").changes
    assert change.name == "lib::multiply(int)"
    assert change.old_size_bytes < change.new_size_bytes


@pytest.mark.parametrize("target", ["aarch64-linux-gnu", "x86_64-linux-gnu"])
def test_static_functions_are_named_on_other_machines(build, target):
    command = f"clang-19 --target={target} -fuse-ld=lld -nostdlib -O1 -fPIC -shared -o out bare.c"
    assert names(only(compare(build(command), build(f"{command} -DGROW")), "host-code")) == ["first"]


@pytest.mark.parametrize("target", ["i386-linux-gnu", "powerpc64-linux-gnu"])
def test_32_bit_and_big_endian_files_are_read(build, target):
    command = f"clang-19 --target={target} -g -c -o out bare.c"
    assert outcome(compare(build(command), build(command, folder=ELSEWHERE))) == ("stamps-only", {"build-path"})


def test_a_changed_constant_is_found_beside_a_stamp(build):
    result = compare(build(EARLY), build(f"{LATE} -DFACTOR=5"))
    assert outcome(result) == ("different", {"host-code", "timestamp"})
    assert names(only(result, "host-code")) == ["lib::multiply(int)"]


def test_changed_data_is_named(build):
    result = compare(build(f"{GCC} host.cpp"), build(f"{GCC} -DLAST=5 host.cpp"))
    assert outcome(result) == ("different", {"host-data"})
    assert result.causes[0].detail == "1 variable changed: lib::table"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("hello world", "a greeting of quite another length"),
        ("/etc/one/lib.conf", "/etc/two/lib.conf"),
        ("include fast/math.h", "include slow/math.h"),
        ("https://example.org/v1/a.c", "https://example.org/v2/a.c"),
        ("api 2023-06-01", "api 2024-01-01"),
        ("00:11:22:33:44:55", "00:11:23:33:44:55"),
    ],
)
def test_a_string_that_only_resembles_a_stamp_is_data(build, old, new):
    result = compare(*(build(f"{GCC} '-DGREETING=\"{string}\"' host.cpp") for string in (old, new)))
    assert outcome(result) == ("different", {"host-data"})
    assert f"{old!r} -> {new!r}" in result.causes[0].detail


@pytest.mark.parametrize("command", [GCC, GCC_OBJECT])
def test_calling_another_function_is_a_change_of_code(build, command):
    result = compare(build(f"{command} host.cpp"), build(f"{command} -DPRINT=remove host.cpp"))
    assert outcome(result) == ("different", {"host-code"})


def test_needed_and_runpath_are_given_old_and_new(build):
    result = compare(build(f"{GCC} host.cpp"), build(f"{GCC} host.cpp -Wl,-rpath,/opt/lib,--no-as-needed -lm"))
    assert outcome(result) == ("different", {"needed", "runpath"})
    assert "libm.so.6" in set(only(result, "needed").new) - set(only(result, "needed").old)
    assert (only(result, "runpath").old, only(result, "runpath").new) == ([], ["/opt/lib"])
    assert result.same_host_code is True


def test_a_new_export_is_named(build):
    result = compare(build(f"{GCC} host.cpp"), build(f"{GCC} -DEXTRA host.cpp"))
    assert (only(result, "exported-symbols").old, only(result, "exported-symbols").new) == ([], ["lib::extra()"])


@pytest.mark.parametrize(
    ("option", "cause"), [("-Wl,-z,execstack", "executable-stack"), ("-Wl,-z,nodelete", "unexplained")]
)
def test_a_change_to_how_the_file_is_loaded_is_not_hidden_by_a_stamp(build, option, cause):
    result = compare(build(EARLY), build(f"{LATE} {option}"))
    assert outcome(result) == ("different", {"timestamp", cause})


@pytest.mark.parametrize("trailer", [b"\0", b"payload"])
def test_trailing_bytes_are_not_hidden_by_a_stamp(build, trailer):
    result = compare(build(EARLY).read_bytes(), build(LATE).read_bytes() + trailer)
    assert only(result, "unexplained").where == "outside any section"


def test_a_string_that_both_sides_hold_is_not_listed_as_one_sides(tmp_path):
    need("cc")
    sides = {"old": r"\0shared one\0\1shared two\0gone away\0", "new": r"\1shared one\0\0shared two\0came here\0"}
    for name, content in sides.items():
        (tmp_path / "x.s").write_text(f'.section .rodata\n.ascii "{content}"\n')
        subprocess.run(["cc", "-c", "x.s", "-o", name], cwd=tmp_path, check=True)
    cause = only(compare(tmp_path / "old", tmp_path / "new"), "host-data")
    assert cause.detail == "a string changed, 'gone away' -> 'came here'"


def test_moved_addresses_are_followed_on_aarch64(build):
    old, new = build(ARM), build(ARM, folder=ELSEWHERE)
    code = [ELFFile(io.BytesIO(path.read_bytes())).get_section_by_name(".text").data() for path in (old, new)]
    assert code[0] != code[1]
    assert outcome(compare(old, new)) == ("stamps-only", {"build-path"})
    assert names(only(compare(old, build(f"{ARM} -DGROW", folder=ELSEWHERE)), "host-code")) == ["first"]


@pytest.mark.parametrize("packing", ["rcsD", "rcSD"])
def test_the_order_of_members_that_define_one_symbol_is_no_stamp(build, packing):
    objects = "; ".join(
        f"echo 'int {name}(void) {{ return {n}; }}' | gcc -xc -c -o {n}.o -" for n, name in enumerate("ffg")
    )
    first, swapped, moved = (
        build(f"{objects}; ar {packing} out {order}") for order in ("0.o 1.o 2.o", "1.o 0.o 2.o", "2.o 0.o 1.o")
    )
    assert only(compare(first, swapped), "host-code").detail.endswith("first to define f (0.o -> 1.o)")
    assert outcome(compare(first, moved)) == ("stamps-only", {"archive-order"})
