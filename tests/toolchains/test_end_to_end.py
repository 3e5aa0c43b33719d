"""The same promises through `samebuild run`, on each kind of container."""

import pytest

from tests.needs import need
from tests.toolchains.sources import ANONYMOUS_KERNEL, FUNCTION


def md5s(outcome):
    assert outcome.entry["status"] in ("built", "passed"), outcome.stderr
    return {artifact["path"]: artifact["md5"] for artifact in outcome.entry["artifacts"]}


def test_a_cuda_library_is_the_same_cached_and_uncached(project):
    need("nvcc", "ccache")
    build = ["nvcc -g -lineinfo -Xcompiler -fPIC -c k.cu", "g++ -shared k.o -o k.so"]
    project.write({"k.cu": ANONYMOUS_KERNEL})
    project.matrix({"entries": [{"image": "host", "vendor": "nvidia", "build": build, "artifacts": "k.so"}]})
    first = project.run()
    assert {compiler["family"] for compiler in first.entry["toolchain"]["used"]} == {"gcc", "nvcc"}
    assert any("nvcc" in addition for addition in first.entry["toolchain"]["additions"])
    assert md5s(project.run("--no-cache")) == md5s(first)


@pytest.mark.parametrize("user", [None, "nobody"])
def test_an_image_keeps_its_ccache_between_runs_and_names_a_wrapper(project, docker, user):
    source = f'const char *text = "{project.path}";\n{FUNCTION}'

    entry = {"image": docker.image, "build": "make f.o", "artifacts": "f.o", "test": "g++ -c f.cpp", "junit": False}
    project.write({"f.cpp": source, "bridge": '#!/bin/sh\nexec g++ "$@"\n'})
    project.matrix({"entries": [entry | ({"user": user} if user else {})]})
    first = project.run()

    entry["build"] = "export CXX=$PWD/bridge; make f.o"
    project.matrix({"entries": [entry | ({"user": user} if user else {})]})
    second = project.run()
    assert md5s(second) == md5s(first)
    assert [run.entry["toolchain"]["objects"]["hit"] for run in (first, second)] == [0, 1]
    assert [compiler["name"] for compiler in second.entry["toolchain"]["used"]] == ["/src/bridge", "/usr/bin/g++"]


def test_an_arch_that_the_compiler_lacks_fails_before_the_build(project):
    need("nvcc")
    project.matrix({"entries": [{"image": "host", "vendor": "nvidia", "arch": "sm_20", "build": "sleep 600"}]})
    outcome = project.run()
    assert (outcome.exit_code, outcome.entry["status"]) == (1, "failed")
    assert "sm_80" in outcome.entry["reason"]


def test_a_run_tells_of_a_stubs_path_in_a_wheel_and_of_a_missing_ccache(project):
    need("gcc")
    build = "gcc -c f.c; command -v gcc >config; python3 -m zipfile -c f.whl config"
    # A ccache that is too old counts as none.
    old = "mkdir -p /tmp/old; echo 'echo ccache version 3.1' >/tmp/old/ccache; chmod +x /tmp/old/*; PATH=/tmp/old:$PATH"
    project.write({"f.c": FUNCTION})
    project.matrix({"entries": [{"image": "host", "activate": old, "build": build, "artifacts": ["f.whl", "f.o"]}]})
    outcome = project.run()
    assert outcome.entry["toolchain"]["stub_paths_in"] == ["f.whl"]
    assert "f.whl holds a path under /matrix/toolchain" in outcome.stderr
    assert "0 hit, 0 missed, 1 not cacheable (the image has no ccache" in outcome.stderr


@pytest.mark.parametrize(
    ("build", "is_suspect"),
    [
        ('"$(dirname "$(command -v gcc)")/cat" f.c', True),
        ('set -x; "$(command -v gcc)" -c missing.c', False),
        ('echo "error: command $(command -v gcc) failed with exit code 1"; false', False),
    ],
)
def test_a_failure_that_may_be_ours_names_the_way_out(project, build, is_suspect):
    need("gcc")
    project.write({"f.c": FUNCTION})
    project.matrix({"entries": [{"image": "host", "build": build}]})
    entry = project.run().entry
    assert (entry["status"], "`reproducible: false`" in entry["reason"]) == ("failed", is_suspect)
