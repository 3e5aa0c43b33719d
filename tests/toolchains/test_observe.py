import pytest

from orchestrator.results.toolchain import Compiler, ObjectCounts, Toolchain, describe, toolchain_differences
from tests.needs import need
from tests.toolchains.sources import FUNCTION

SETUP = """\
import os, subprocess
{repoint}
subprocess.run([os.environ.get("CXX", "g++"), "-shared", "-fPIC", "f.cpp", "-o", "f.so"], check=True)
"""
# Long enough to be seen by a watcher on a busy machine.
SLOW = "#include <string>\n" + FUNCTION


def names(toolchain):
    return [compiler.name for compiler in toolchain.used]


@pytest.mark.parametrize("target", ["g++", "/usr/bin/g++"])
@pytest.mark.parametrize("visible", [True, False], ids=["local", "remote"])
def test_a_wrapper_that_setup_py_chose_is_named(bench, target, visible):
    need("g++")
    toolchains = []
    for repoint in ("", 'os.environ["CXX"] = os.path.abspath("tools/bridge")'):
        files = {"setup.py": SETUP.format(repoint=repoint), "f.cpp": FUNCTION}
        build = bench({**files, "tools/bridge": f'#!/bin/sh\nexec {target} -O1 "$@"\n'}).prepare()
        if not visible:
            build.host_pid = lambda: None
        toolchains.append(build.used("python3 setup.py"))
    ((what, old, new),) = toolchain_differences(*toolchains)
    assert (what, old) == ("build ran /src/tools/bridge", None)
    assert "/src/tools/bridge -> /usr/bin/" in new
    assert ("watching" in toolchains[1].used_from) == visible


def test_a_compiler_and_a_wrapper_past_every_stub_are_seen(bench):
    need("clang++-19")
    files = {"f.cpp": SLOW, "wrap": '#!/bin/sh\n/usr/bin/clang++-19 "$@"\n'}
    toolchain = bench(files).prepare().used("/usr/bin/clang++-19 -c f.cpp; ./wrap -c f.cpp")
    assert names(toolchain) == ["/src/wrap", "/usr/bin/clang++-19"]
    assert describe(toolchain).startswith("clang 19.")


def test_hits_misses_and_no_cache_tell_the_same(bench):
    need("g++", "ccache")
    script = "gcc --version; ./waits -c f.cpp; ccache /usr/bin/g++ -c f.cpp -o g.o"
    files = {"f.cpp": FUNCTION, "waits": '#!/usr/bin/env bash\nc++ "$@"\nexit\n'}
    first, *others = (bench(files).prepare(ccache=ccache).used(script) for ccache in (True, True, False))
    assert names(first) == ["/src/waits", "/usr/bin/c++", "/usr/bin/g++"]
    assert [other.used for other in others] == [first.used, first.used]
    assert [each.objects for each in (first, *others)] == [ObjectCounts(missed=2), ObjectCounts(hit=2), None]


def test_a_script_that_only_builds_is_no_wrapper(bench):
    need("gcc")
    files = {
        "f.c": FUNCTION,
        "build.sh": "#!/bin/sh\ngcc -c f.c\n./waits -c f.c\n",
        "waits": '#!/bin/sh\n/usr/bin/gcc "$@"\n:\n',
    }
    assert names(bench(files).prepare().used("./build.sh -clean -o dist")) == ["/src/waits", "/usr/bin/gcc"]


def test_a_host_compiler_that_the_build_chose_for_nvcc_is_named(bench):
    need("nvcc", "clang++-19")
    toolchain = bench({"f.cpp": FUNCTION}).prepare().used("NVCC_CCBIN=clang++-19 nvcc -c f.cpp")
    assert {compiler.family for compiler in toolchain.used} == {"nvcc", "clang"}


def test_a_script_that_was_only_seen_to_call_a_compiler_is_not_run_again(bench):
    need("gcc")
    build = bench({"f.c": FUNCTION, "compile-all": "#!/bin/sh\necho ran >>runs\ngcc -c f.c\n:\n"}).prepare()
    script, _ = build.used("./compile-all -c f.c").used
    assert (script.name, script.family, build.sh("cat runs")) == ("/src/compile-all", "gcc", "ran\n")
    assert script.wrapper_sha256 == build.sh("sha256sum compile-all")[:64]


def test_a_variable_alone_is_not_evidence(bench):
    need("gcc", "clang++-19")
    files = {"f.c": FUNCTION, "unused": '#!/bin/sh\nexec clang++-19 "$@"\n'}
    assert names(bench(files).prepare().used("CXX=/src/unused gcc -c f.c")) == ["/usr/bin/gcc"]


def test_with_nothing_to_go_by_it_is_unknown_and_no_difference(bench):
    need("gcc")
    build = bench({"f.c": FUNCTION}, reproducible=False, ccache=False).prepare()
    build.host_pid = lambda: None
    unknown = build.used("gcc -c f.c")
    assert (unknown.used, unknown.used_from) == ([], "unknown")
    assert toolchain_differences(unknown, bench({"f.c": FUNCTION}).prepare().used("gcc -c f.c")) == []


def test_differences_name_each_fact_that_changed():
    def toolchain(version, **more):
        return Toolchain(compilers=[Compiler(name="c++", path="/bin/g++", family="gcc", version=version)], **more)

    old, new = toolchain("12.2.0", tools={"cmake": "3.25"}), toolchain("13.1.0", additions=["a seed"])
    assert toolchain_differences(old, new) == [
        ("compiler c++: version", "gcc 12.2.0", "gcc 13.1.0"),
        ("cmake", "3.25", None),
        ("added by samebuild", None, "a seed"),
    ]
    assert toolchain_differences(old, old) == toolchain_differences(None, new) == []
    assert describe(old) == "gcc 12.2.0"
