import pytest

from orchestrator.errors import UsageError
from tests.needs import need
from tests.toolchains.sources import (
    ANONYMOUS_KERNEL,
    FUNCTION,
    HIP,
    HIP_KERNEL,
    HIP_PROGRAMS,
    KERNEL,
    SHIFT_PROCESS_IDS,
)

USES_HEADER = '#include "value.h"\nint answer() { return VALUE; }\n'


@pytest.fixture(autouse=True)
def has_ccache():
    need("ccache", "g++")


def assert_not_stale(build, script, change):
    """The script hits the cache when repeated, and after the change gives what an uncached build gives."""
    build.sh(script)
    old, hits = build.md5s("out.o"), build.hits()
    build.sh(f"rm out.o; {script}")
    assert (build.md5s("out.o"), build.hits()) == (old, hits + 1)
    build.sh(f"{change}\n{script}")
    cached = build.md5s("out.o")
    build.sh(f"export CCACHE_DISABLE=1\n{change}\n{script}")
    assert cached == build.md5s("out.o") != old


def test_a_hit_in_another_container_gives_the_bytes_of_an_uncached_build(bench):
    need("nvcc", *HIP_PROGRAMS)
    files = {"f.cpp": FUNCTION, "k.cu": ANONYMOUS_KERNEL, "k.hip": HIP_KERNEL, "device.h": "#define VALUE 1\n"}
    script = f"""g++ -g -Wall -pthread -O2 -c f.cpp -o gcc.o; clang++-19 -g -c f.cpp; {HIP} -g -c k.hip -o hip.o
        nvcc -g -lineinfo -MD -MF k.d -c k.cu -o cuda.o; grep -c cuda_runtime.h k.d"""
    md5s, hits = [], []
    for number, ccache in enumerate([True, True, False]):
        build = bench(files).prepare(ccache=ccache)
        build.sh(SHIFT_PROCESS_IDS * number + script)
        md5s.append(build.md5s("*.o"))
        hits.append(build.hits())
    assert md5s[0] == md5s[1] == md5s[2]
    assert hits == [0, 4, 0]


def test_nvcc_misses_on_each_thing_that_ccache_alone_overlooks(bench):
    need("nvcc", "clang++-19")
    source = KERNEL + '#ifndef __CUDA_ARCH__\n#include "value.h"\nint value = VALUE;\n#endif\n'
    build = bench({"k.cu": source, "value.h": "#define VALUE 1\n"}).prepare()
    changes = [
        "ln -s /usr/bin/gcc /tmp/host",
        "export NVCC_APPEND_FLAGS=--use_fast_math",
        'export NVCC_PREPEND_FLAGS="$NVCC_PREPEND_FLAGS -ftz=true"',
        "export NVCC_CCBIN=clang++-19",
        "echo '#define VALUE 2' >value.h",
        "ln -sf $(PATH=/usr/bin command -v clang++-19) /tmp/host",
    ]
    seen = set()
    for change in changes:
        build.sh(f"export NVCC_CCBIN=/tmp/gcc\n{change.replace('/tmp/host', '/tmp/gcc')}\nccache nvcc -c k.cu -o out.o")
        seen.add(build.md5s("out.o")["out.o"])
    assert (len(seen), build.hits()) == (len(changes), 0)
    build.sh("export NVCC_CCBIN=/tmp/gcc; ccache nvcc -c k.cu -o out.o")
    assert build.hits() == 1


@pytest.mark.parametrize(
    ("script", "change"),
    [
        ("g++ -Iinclude -c f.cpp -o out.o", "echo '#define VALUE 2' >include/value.h"),
        ("g++ -isystem include -MMD -c f.cpp -o out.o", "echo '#define VALUE 2' >include/value.h"),
        ("g++ @options -c f.cpp -o out.o", "echo -Iother >options"),
        ("CPATH=${folder-include} g++ -c f.cpp -o out.o", "folder=other"),
        ("g++ -g -Iinclude -c f.cpp -o out.o", "sed -i 's/^int answer/int    answer/' f.cpp"),
        ("clang++-19 -g -Iinclude -c f.cpp -o out.o", "sed -i '$s|;[ }]*$|; } // remark|' f.cpp"),
        ("clang++-19 -include include/value.h -c bare.cpp -o out.o", "echo '#define VALUE 2' >include/value.h"),
        (f"{HIP} -c k.hip -o out.o", "echo '#define VALUE 2' >device.h"),
        ("g++ '-Ia b' -c f.cpp -o out.o", "echo '#define VALUE 2' >'a b/value.h'"),
    ],
)
def test_a_change_is_never_served_the_old_object(bench, script, change):
    need(*(HIP_PROGRAMS if HIP in script else ["clang++-19"] if "clang" in script else []))
    files = {f"{folder}/value.h": "#define VALUE 1\n" for folder in ("include", "a b")}
    files |= {"f.cpp": USES_HEADER, "bare.cpp": "int value = VALUE;\n", "other/value.h": "#define VALUE 3\n"}
    files |= {"options": "-Iinclude\n", "k.hip": HIP_KERNEL, "device.h": "#define VALUE 1\n"}
    assert_not_stale(bench(files).prepare(), script, change)


def test_a_wrapper_that_changes_its_target_is_a_miss(bench):
    need("clang++-19")
    files = {"f.cpp": FUNCTION, "/tmp/kit/bin/c++": '#!/bin/sh\nexec /usr/bin/g++ "$@"\n'}
    change = "sed -i s,/g++,/clang++-19, /tmp/kit/bin/c++"
    assert_not_stale(bench(files, activate="PATH=/tmp/kit/bin:$PATH").prepare(), "c++ -c f.cpp -o out.o", change)


def test_a_wrapper_with_flags_of_its_own_is_cached_only_behind_it(bench):
    files = {"f.cpp": FUNCTION, "wrap/g++": '#!/bin/sh\nexec g++ ${EXTRA-} "$@"\n'}
    assert_not_stale(bench(files).prepare(), "ccache wrap/g++ -c f.cpp -o out.o", "export EXTRA=-O2")


def test_a_header_that_only_another_image_has_is_a_miss(bench):
    files = {"f.cpp": "#if __has_include(<extra.h>)\nint extra = 1;\n#endif\n"}
    builds = [
        bench(files).prepare(),
        bench({**files, "/tmp/sdk/extra.h": ""}).prepare(),
    ]
    for build in builds:
        build.sh("g++ -I/tmp/sdk -c f.cpp")
    assert builds[0].md5s("f.o") != builds[1].md5s("f.o")


def test_a_new_header_that_hides_an_old_one_is_a_miss(bench):
    files = {"f.cpp": USES_HEADER, "second/value.h": "#define VALUE 1\n", "first/unrelated.txt": ""}
    builds = [bench(files).prepare(), bench({**files, "first/value.h": "#define VALUE 2\n"}).prepare()]
    for build in builds:
        build.sh("g++ -Ifirst -Isecond -c f.cpp -o out.o")
    assert builds[0].md5s("out.o") != builds[1].md5s("out.o")


@pytest.mark.parametrize(
    ("files", "script"),
    [
        ({"f.cpp": 'asm(".incbin \\"value.h\\"");\n'}, "g++ -c f.cpp -o out.o"),
        ({"f.cpp": USES_HEADER}, "g++ -x c++-header value.h; g++ -c f.cpp -o out.o"),
        ({"f.cpp": USES_HEADER}, "g++ -Xlinker -E -c -x c++-header value.h; g++ -c f.cpp -o out.o"),
        ({"f.cpp": USES_HEADER, "g.cpp": ""}, "g++ -c f.cpp g.cpp; cp f.o out.o"),
    ],
    ids=["incbin", "precompiled", "precompiled-with-the-linkers-E", "two-sources"],
)
def test_inputs_that_no_rule_lists_are_not_cached(bench, files, script):
    build = bench(files).prepare()
    md5s = []
    for value in (1, 2):
        build.sh(f"echo '#define VALUE {value}' >value.h; {script}")
        md5s.append(build.md5s("out.o"))
    assert md5s[0] != md5s[1]


@pytest.mark.parametrize("probe", ["g++ -E -x c++-header value.h -o -", "g++ -E value.h"])
def test_preprocessing_a_header_as_cmake_4_does_leaves_the_cache_on(bench, probe):
    build = bench({"f.cpp": USES_HEADER, "value.h": "#define VALUE 1\n"}).prepare()
    build.sh(f"{probe}; g++ -c f.cpp; g++ -c f.cpp")
    assert build.hits() == 1


def test_a_hit_repeats_warnings_and_make_rules_and_a_failure_stays_one(bench):
    need("make")
    files = {"f.cpp": USES_HEADER + "#warning careful\n", "value.h": "#define VALUE 1\n", "bad.cpp": "oops\n"}
    files["Makefile"] = "f.o: f.cpp\n\t@g++ -MMD -MP -c $< -o $@\n-include f.d\n"
    build = bench(files).prepare()
    assert all("careful" in build.sh("rm -f f.o f.d; make") for _ in range(2))
    assert build.hits() == 1
    assert "up to date" in build.sh("make")
    assert "careful" in build.sh("touch -d tomorrow value.h; make")
    failure = build.capture(f"{build.prelude}\ng++ -c bad.cpp")
    assert (failure.exit_code, failure.text.count("error:")) == (1, 1)


@pytest.mark.parametrize(
    "command", ["ccache g++", "/usr/bin/ccache g++", "/usr/bin/ccache /usr/bin/g++", "/tmp/as/g++"]
)
def test_without_the_cache_the_builds_own_ccache_is_off_too(bench, command):
    build = bench({"f.cpp": FUNCTION}).prepare(ccache=False)
    build.sh(f"mkdir /tmp/as; ln -s /usr/bin/ccache /tmp/as/g++; {command} -c f.cpp; {command} -c f.cpp; test -s f.o")
    assert build.hits() == 0


def test_ccaches_own_links_on_path_lead_to_one_cached_compile(bench):
    build = bench({"f.cpp": FUNCTION}, activate="PATH=/tmp/links:$PATH")
    build.sh("mkdir /tmp/links; ln -s $(command -v ccache) /tmp/links/c++")
    build.prepare().sh("c++ -c f.cpp; c++ -c f.cpp")
    assert build.hits() == 1


def test_a_damaged_cache_is_a_miss(bench):
    build = bench({"f.cpp": FUNCTION}).prepare()
    build.sh("g++ -c f.cpp")
    good = build.md5s("f.o")
    build.sh('rm f.o; find "$CCACHE_DIR" -type f ! -name stats -exec truncate -s -9 {} +; g++ -c f.cpp')
    assert (build.md5s("f.o"), build.hits()) == (good, 0)


def test_the_cache_keeps_to_its_size(bench, monkeypatch):
    monkeypatch.setenv("SAMEBUILD_CCACHE_SIZE", "256k")
    build = bench().prepare()
    noise = """{ echo 'char a[] = ""'; head -c 30000 /dev/urandom | base64 | sed 's/.*/"&"/'; echo ';'; } >$n.c"""
    build.sh(f"for n in $(seq 24); do {noise}; gcc -c $n.c; done")
    assert int(build.sh('find "$CCACHE_DIR" -type f ! -name stats -exec cat {} + | wc -c')) < 300_000
    monkeypatch.setenv("SAMEBUILD_CCACHE_SIZE", "lots")
    with pytest.raises(UsageError, match="SAMEBUILD_CCACHE_SIZE"):
        build.prepare()


@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_cmake_learns_the_same_of_nvcc_from_cached_probes(bench, generator):
    need("nvcc", "cmake", "ninja")
    build = bench({"CMakeLists.txt": "cmake_minimum_required(VERSION 3.18)\nproject(p CUDA)\n"}).prepare()

    def learned(before=""):
        build.sh(f"rm -rf build; {before} cmake -G '{generator}' -S . -B build")
        return build.sh("cd build/CMakeFiles/*.*/; cat CMakeCUDACompiler.cmake; find CompilerIdCUDA | sort")

    uncached = learned()
    assert (learned(), build.hits()) == (uncached, 2)
    assert "sm_90" in learned("NVCC_APPEND_FLAGS=-arch=sm_90") != uncached
    assert build.hits() == 2
