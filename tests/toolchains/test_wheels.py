"""Builds as wheel builders run them: in folders with random names, and through paths and wrappers of their own."""

import sys

import pytest

from tests.needs import need
from tests.toolchains.sources import ANONYMOUS_KERNEL, FUNCTION, HIP, HIP_KERNEL, KERNEL, REAL_NVCC

USES_FILE = '#include "where.h"\nconst char *source = __FILE__;\n'
WHERE = "const char *header = __FILE__;\n"


@pytest.fixture(autouse=True)
def has_ccache():
    need("ccache", "g++")


def thrice(build, script, output):
    """The md5s of two cached builds and an uncached one."""
    md5s = []
    for before in ("", "", "export CCACHE_DISABLE=1"):
        build.sh(f"{before}\n{script}")
        md5s += build.md5s(output).values()
    return md5s


def test_a_scikit_build_core_wheel_hits_and_repeats_with_one_library_linking_another(bench):
    need("cmake", "ninja", "readelf")
    pytest.importorskip("scikit_build_core")
    project = '[build-system]\nrequires = []\nbuild-backend = "scikit_build_core.build"\n'
    lists = """cmake_minimum_required(VERSION 3.18)
        project(m C)
        add_library(inner SHARED inner.c)
        add_library(outer SHARED outer.c)
        target_link_libraries(outer inner)
        install(TARGETS inner outer DESTINATION m)"""
    files = {"pyproject.toml": project + '[project]\nname = "m"\nversion = "1"\n', "CMakeLists.txt": lists}
    build = bench(
        {**files, "inner.c": FUNCTION, "outer.c": "int answer();\nint ask() { return answer(); }\n"}
    ).prepare()
    script = f"{sys.executable} -m pip wheel -q --no-build-isolation --no-deps --no-index ."
    assert len(set(thrice(build, script, "*.whl"))) == 1
    assert build.outcomes() == ["miss"] * 3 + ["hit"] * 3


@pytest.mark.parametrize(
    ("folder", "compiler"),
    [
        ("/tmp/pip-build-env-XXXXXXXX", "g++"),
        ("/tmp/build-via-sdist-XXXXXXXX", "nvcc -lineinfo -x cu"),
        ("/tmp/uv/builds-v0/.tmpXXXXXX", "clang++-19"),
        ("/src/.mesonpy-XXXXXXXX", f"{HIP} -x hip"),
    ],
)
def test_random_folders_change_neither_the_key_nor_the_bytes(bench, folder, compiler):
    need(compiler.split()[0])
    kernel = ANONYMOUS_KERNEL if "nvcc" in compiler else HIP_KERNEL if "hip" in compiler else ""
    build = bench({"f.cpp": USES_FILE + kernel, "where.h": WHERE, "device.h": "#define VALUE 1\n"}).prepare()
    script = f"""mkdir -p {folder.rpartition("/")[0]}; one=$(mktemp -d {folder}); two=$(mktemp -d /tmp/tmpXXXXXXXX)
        mkdir $one/include; cp f.cpp $one; cp *.h $one/include; cd $two
        {compiler} -g -I$one/include -MD -MF f.d -c $one/f.cpp -o f.o
        grep -qF $one/include/where.h f.d; cp f.o /src; rm -r $one $two"""
    assert len(set(thrice(build, script, "f.o"))) == 1
    assert build.outcomes() == ["miss", "hit"]


def test_a_header_in_a_random_folder_is_still_checked_and_a_macro_keeps_the_folders_name(bench):
    build = bench({"f.c": "#include <v.h>\nconst char *text = TEXT;\n"}).prepare()
    compile_with = 'f=$(mktemp -d); echo "{}" >$f/v.h; gcc -I$f {} -c f.c; grep -qF {} f.o\n'.format
    build.sh(compile_with(r"#define TEXT \"one\"", "", "one") + compile_with(r"#define TEXT \"two\"", "", "two"))
    build.sh(compile_with("", r"-DTEXT=\"$f\"", "$f") * 2)
    assert "hit" not in build.outcomes()


def test_a_build_id_still_follows_the_code(bench):
    need("readelf")
    build = bench({"1.c": FUNCTION, "2.c": FUNCTION.replace("42", "43")}).prepare()
    link = (
        "/usr/bin/gcc -shared {}.c -Wl,--build-id -Wl,-rpath,$(mktemp -d) -o f.so; readelf -n f.so | grep 'Build ID'\n"
    )
    first, again, other = build.sh("".join(map(link.format, "112"))).splitlines()
    assert first == again != other


def test_pytorchs_nvcc_is_cached_and_one_called_past_the_stubs_is_counted(bench):
    need("nvcc")
    build = bench({"k.cu": KERNEL}).prepare()
    home = f'export CUDA_HOME=$(dirname {REAL_NVCC})/..; flags="--generate-dependencies-with-compile -c k.cu"\n'
    toolchain = build.used(home + "$PYTORCH_NVCC $flags\n" * 2 + "$CUDA_HOME/bin/nvcc $flags")
    assert str(toolchain.objects) == "1 hit, 1 missed, 1 not cacheable (nvcc was called by its absolute path)"
    only_hits = build.used(f": >/matrix/toolchain/calls; {home}$PYTORCH_NVCC $flags")
    assert [compiler.family for compiler in only_hits.used] == ["nvcc"]


def test_a_vendors_clang_is_cached_behind_a_projects_wrapper(bench):
    need("clang++-19")
    wrapper = '#!/bin/bash\necho ran >>runs\nexec ${MACA_PATH}/bin/mxcc $EXTRA "$@"\n'
    files = {"wrapper.sh": wrapper, "k.hip": HIP_KERNEL, "device.h": "#define VALUE N\n"}
    build = bench(files, vendor="metax", env={"MACA_PATH": "/tmp/maca"})
    build.sh("mkdir -p /tmp/maca/bin; ln -s $(command -v clang++-19) /tmp/maca/bin/mxcc")
    command = f"$CMAKE_CXX_COMPILER_LAUNCHER ./wrapper.sh {HIP.partition(' ')[2]} -c k.hip"
    build.prepare().sh("".join(f"EXTRA=-DN={number} {command}\n" for number in "112"))
    assert (build.outcomes(), build.sh("cat runs")) == (["miss", "hit", "miss"], "ran\n" * 3)


def test_sccache_on_path_leads_to_our_cache(bench):
    files = {"f.cpp": FUNCTION, "/tmp/kit/bin/sccache": '#!/bin/sh\necho "sccache got $1"\n'}
    build = bench(files, activate="PATH=/tmp/kit/bin:$PATH").prepare()
    said = build.sh("sccache g++ -c f.cpp; sccache g++ -c f.cpp; sccache --version; sccache rustc")
    assert (said, build.outcomes()) == ("sccache got --version\nsccache got rustc\n", ["miss", "hit"])


def test_the_steps_that_sccache_asks_for_hold_no_hook_that_needs_a_shell(bench):
    need("nvcc")
    steps = bench({"k.cu": KERNEL}).prepare().sh("nvcc -G --dryrun --keep -c k.cu")
    assert ["`" in line for line in steps.splitlines() if " fatbinary " in line] == [False]


def test_a_file_of_templates_links_when_compiled_once_a_type_under_one_name(bench):
    need("nvcc")
    source = "template <class T> __global__ void fill(T *out) { *out = 1; }\ntemplate __global__ void fill(TYPE *);\n"
    build = bench({"k.cu": source}).prepare(ccache=False)
    build.sh("for t in int float; do nvcc -dc -DTYPE=$t k.cu -o k.o; mv k.o $t.o; done; nvcc -dlink int.o float.o")


def test_archs_are_compiled_side_by_side_to_the_same_bytes_and_warnings(bench):
    need("nvcc")
    build = bench({"k.cu": ANONYMOUS_KERNEL + "int careless() {}\n"}, cpus=2).prepare()
    archs = " ".join(f"-gencode arch=compute_{arch},code=sm_{arch}" for arch in (80, 90))
    # nvcc names its threads' output only where there are some.
    spread = build.sh(f"nvcc {archs} -g -c k.cu -o spread.o; CCACHE_DISABLE=1 nvcc {archs} -v -c k.cu")
    alone = build.sh(f"CCACHE_DISABLE=1 nvcc {archs} --threads 1 -v -g -c k.cu -o alone.o")
    assert ("_stdout" in spread, "_stdout" in alone) == (True, False)
    assert (spread.count("no return statement"), alone.count("no return statement")) == (2, 1)
    assert build.md5s("spread.o")["spread.o"] == build.md5s("alone.o")["alone.o"]


def test_the_arch_reaches_the_build_tools_unless_the_entry_sets_them(bench):
    build = bench(vendor="nvidia", arch="sm_90", env={"CUDAARCHS": ""}).prepare()
    assert build.sh('echo "[$CUDAARCHS] $TORCH_CUDA_ARCH_LIST"') == "[] 9.0\n"
