import io
import zipfile
from base64 import b64decode

import pytest

from tests.needs import need
from tests.toolchains.sources import (
    ANONYMOUS_KERNEL,
    FUNCTION,
    HIP,
    HIP_KERNEL,
    HIP_PROGRAMS,
    KERNEL,
    REAL_NVCC,
    SHIFT_PROCESS_IDS,
)

CUDA = {"k.cu": ANONYMOUS_KERNEL, "other/k.cu": ANONYMOUS_KERNEL, "plain.cu": KERNEL}


def twice(bench, files, script, outputs="out*", **settings):
    """The md5s of two uncached builds."""
    builds = [bench(files, **settings).prepare(ccache=False) for _ in range(2)]
    builds[0].sh(script)
    builds[1].sh(SHIFT_PROCESS_IDS + script)
    return [build.md5s(outputs) for build in builds]


def test_nvcc_is_not_repeatable_when_turned_off(bench):
    need("nvcc")
    first, second = twice(bench, CUDA, "nvcc -c plain.cu -o out.o", reproducible=False)
    assert first != second


@pytest.mark.parametrize(
    "script",
    [
        pytest.param("nvcc -g -lineinfo -shared -Xcompiler -fPIC k.cu other/k.cu -o out.so", id="one-step-same-names"),
        pytest.param(f"{REAL_NVCC} -g -rdc=true -shared -Xcompiler -fPIC k.cu -o out.so", id="absolute-path-rdc"),
        pytest.param("NVCC_PREPEND_FLAGS=-DN=2 CUDAFE_FLAGS= nvcc -G -lib k.cu -o out.a", id="own-flags-debug-library"),
        pytest.param(
            'cd "$(mktemp -d)"; cp /src/k.cu .; nvcc -g -c "$PWD/k.cu" -o "$PWD/k.o"; cp k.o /src/out.o',
            id="random-folder",
        ),
        pytest.param("nvcc -ccbin clang++-19 -g -Xcompiler -Werror -c k.cu -o out.o", id="clang-as-host"),
    ],
)
def test_nvcc_gives_the_same_bytes(bench, script):
    need("nvcc", *(["clang++-19"] if "clang" in script else []))
    first, second = twice(bench, CUDA, script)
    assert first == second


def test_a_file_without_external_symbols_links_when_compiled_twice_in_parallel(bench):
    need("nvcc", "make")
    makefile = "out.so: 1.o 2.o\n\tnvcc -shared $^ -o $@\n%.o: k.cu\n\tnvcc -dc -Xcompiler -fPIC $< -o $@\n"
    first, second = twice(bench, {**CUDA, "Makefile": makefile}, "make -j2")
    assert first == second


def test_cmake_builds_installs_and_keeps_our_folders_out_of_the_library(bench):
    need("nvcc", "cmake", "make")
    lists = """cmake_minimum_required(VERSION 3.18)
        project(p CXX CUDA)
        find_package(CUDAToolkit REQUIRED)
        add_library(out SHARED k.cu f.cpp)
        target_link_libraries(out CUDA::cudart_static)
        install(TARGETS out)"""
    build = bench({**CUDA, "f.cpp": FUNCTION, "CMakeLists.txt": lists}).prepare()
    configure = "cmake -B build -DCMAKE_BUILD_TYPE=RelWithDebInfo -DCMAKE_CUDA_ARCHITECTURES=80"
    used = build.used(f"{configure}; cmake --build build -j2; cmake --install build --prefix /matrix/prefix").used
    assert {compiler.family for compiler in used} == {"gcc", "nvcc"}
    assert build.sh("grep -c -e /matrix/toolchain -e tmpxft /matrix/prefix/lib*/libout.so || true") == "0\n"
    first = build.md5s("build/libout.so")
    for cache, hits in (("", 2), ("CCACHE_DISABLE=1", 0)):
        before = build.hits()
        build.sh(f"{cache} cmake --build build --clean-first -j1")
        assert (build.md5s("build/libout.so"), build.hits() - before) == (first, hits)


def test_nvcc_still_does_what_it_does_without_us(bench):
    need("nvcc")
    build = bench({**CUDA, "bad.cu": "int unused() { int x; }\n"}).prepare()
    assert build.sh("nvcc --version") == build.capture("nvcc --version").text
    assert "cudafe++" in build.sh("nvcc --dryrun -c plain.cu")
    build.sh("mkdir kept; nvcc --keep --keep-dir kept -c plain.cu -o /dev/null; test -s kept/plain.ptx")
    said = build.sh("cd /usr; nvcc -Xcompiler --coverage -c /src/bad.cu -o /src/bad.o")
    assert "no return statement" in said
    assert said.count("no return statement") == 1
    assert int(build.sh("wc -c <bad.gcno")) > 100
    refused = build.capture(f"{build.prelude}\nnvcc -Xcompiler -Werror=return-type -c bad.cu -o refused.o")
    assert refused.exit_code != 0
    assert "no return statement" in refused.text
    assert build.sh("ls /tmp | grep tmpxft; ls -d *.o".replace(";", " || true;")) == "bad.o\n"


def test_a_toolkit_found_through_its_compiler_is_whole_and_leaves_no_trace(bench):
    need("gcc", "readelf")
    files = {"/tmp/kit/include/kit.h": "#define KIT 7\n", "/tmp/kit/bin/ptxas": "#!/bin/sh\necho ptxas\n"}
    files |= {"/tmp/kit/bin/nvcc": '#!/bin/sh\nexec gcc "$@"\n', "f.c": "#include <kit.h>\nint kit = KIT;\n"}
    build = bench(files, activate="PATH=/tmp/kit/bin:$PATH").prepare()
    said = build.sh(
        'home=$(dirname "$(dirname "$(readlink -f "$(command -v nvcc)")")"); "$home/bin/ptxas"\n'
        '"$home/bin/nvcc" -g -shared -I"$home/include" -Wl,-rpath,"$home/lib" f.c -o f.so; readelf -d f.so\n'
        "grep -c /matrix f.so || true"
    )
    assert said.startswith("ptxas\n")
    assert "[/tmp/kit/lib]" in said
    assert said.endswith("\n0\n")


def test_another_vendors_nvcc_gets_nothing_added(bench):
    need("gcc")
    files = {"/tmp/kit/bin/nvcc": '#!/bin/sh\necho "$*|$NVCC_PREPEND_FLAGS|$CUDAFE_FLAGS"\n'}
    build = bench(files, activate="PATH=/tmp/kit/bin:$PATH").prepare()
    assert build.sh("nvcc -G -c k.cu -o k.o") == "-G -c k.cu -o k.o||\n"
    assert not any("nvcc" in addition for addition in build.assistance.additions)


def test_gcc_clang_and_hip_give_the_same_bytes(bench):
    need("g++", *HIP_PROGRAMS)
    script = f"""g++ -g -flto -c f.cpp -o out-lto.o; g++ --coverage -c f.cpp -o out-coverage.o
        clang++-19 -g -shared -fPIC f.cpp -o out.so; ar rcs out.a out-lto.o
        {HIP} -g -fgpu-rdc -c k.hip -o out-hip.o; {HIP} -no-hip-rt -shared -fPIC k.hip -o out-hip.so"""
    files = {"f.cpp": FUNCTION, "k.hip": HIP_KERNEL, "device.h": "#define VALUE 1\n"}
    first, second = twice(bench, files, script)
    assert first == second
    assert len(first) >= 6


@pytest.mark.parametrize("reproducible", [True, False])
def test_an_ar_that_records_times_is_told_not_to(bench, reproducible):
    need("gcc", "ar")
    stamping_ar = """#!/bin/sh
        case $1 in --help) echo '[D] - use zero'; echo '[U] - use actual timestamps (default)'; exit ;; esac
        key=$1; shift; case $key in *D*) ;; *) key=${key}U ;; esac; exec /usr/bin/ar $key "$@"
        """
    files = {"/tmp/kit/bin/ar": stamping_ar, "member": "text"}
    build = bench(files, activate="PATH=/tmp/kit/bin:$PATH", reproducible=reproducible).prepare()
    build.sh("ar cru 1.a member; touch member; ar cru 2.a member")
    assert (len(set(build.md5s("?.a").values())) == 1) == reproducible


def test_a_wheel_built_in_a_random_folder_is_the_same_and_has_no_stray_file(bench):
    need("gcc")
    pytest.importorskip("setuptools")
    setup = "from setuptools import *\nsetup(name='m', version='1', ext_modules=[Extension('m', ['m.c'])])\n"
    script = 'cd "$(mktemp -d)"; cp /src/setup.py /src/m.c .; python3 setup.py -q bdist_wheel -d /src >/dev/null 2>&1'
    builds = [bench({"setup.py": setup, "m.c": FUNCTION}).prepare(ccache=ccache) for ccache in (True, False)]
    if builds[0].capture("python3 setup.py bdist_wheel --help").exit_code:
        pytest.skip("this setuptools cannot make a wheel")
    wheels = [b64decode(build.sh(f"{script}; base64 /src/*.whl")) for build in builds]
    assert wheels[0] == wheels[1]
    names = zipfile.ZipFile(io.BytesIO(wheels[0])).namelist()
    assert [name.partition(".")[0] for name in names if ".dist-info/" not in name] == ["m"]


def test_stubs_keep_arguments_variables_and_the_order_of_path(bench):
    need("gcc")
    finds_the_next = (
        '#!/bin/sh\nPATH=$(echo "$PATH" | sed "s|:/tmp/kit/bin:|:|; s|^/tmp/kit/bin:||") exec gcc -DKIT "$@"\n'
    )
    files = {"/tmp/kit/bin/gcc": finds_the_next, "a 中文's.c": "#ifdef KIT\nconst char *text = TEXT;\n#endif\n"}
    build = bench(files, activate="PATH=/tmp/kit/bin:$PATH").prepare()
    for _ in range(2):
        build.sh("""rm -f *.o; gcc '-DTEXT="$x * `y`"' -c "a 中文's.c" -o "o 'ut.o"; grep -F '$x * `y`' *.o""")
    assert build.hits() == 1


def test_turned_off_it_adds_nothing(bench):
    build = bench(reproducible=False, ccache=False).prepare()
    assert (build.prelude, build.assistance.additions, build.sh("ls /matrix/toolchain")) == ("", [], "")
