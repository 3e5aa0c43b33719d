import json
import re
import shutil
import subprocess
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.matrix.load import load_matrix
from orchestrator.workflows.starter.build_systems import propose
from orchestrator.workflows.starter.files import matrix_text
from orchestrator.workflows.starter.proposal import Proposal
from tests.needs import lacking, need
from tests.shipped.conftest import copy_from_repository
from tests.support.projects import Project

MAIN = {"main.c": "int main(void) { return 0; }\n"}
CMAKE_START = "cmake_minimum_required(VERSION 3.21)\nproject(demo C)\nadd_executable(demo main.c)\n"
CMAKE = MAIN | {
    "CMakeLists.txt": CMAKE_START
    + 'install(TARGETS demo)\noption(DEMO_BUILD_TESTS "" OFF)\n'
    + "if(DEMO_BUILD_TESTS)\n  enable_testing()\n  add_test(NAME runs COMMAND demo)\nendif()\n"
}
PROJECTS = {
    "cmake-without-tests-or-install": (
        ["cmake", "make"],
        MAIN | {"CMakeLists.txt": "\ufeff" + (CMAKE_START + "# add_test(x)\n# install(x)\n").replace("\n", "\r\n")},
        "built",
        ["$MATRIX_PREFIX/build/demo"],
    ),
    "cmake-that-spells-out-its-prefix": (
        ["cmake", "make"],
        MAIN | {"CMakeLists.txt": CMAKE_START + "install(TARGETS demo DESTINATION ${CMAKE_INSTALL_PREFIX}/bin)\n"},
        "built",
        ["$MATRIX_PREFIX/bin/demo"],
    ),
    "cmake-with-cuda": (
        ["cmake", "make", "nvcc"],
        {
            "k.cu": "__global__ void k() {}\nint main() { k<<<1, 1>>>(); return cudaDeviceSynchronize(); }\n",
            "CMakeLists.txt": "cmake_minimum_required(VERSION 3.21)\nproject(demo LANGUAGES CUDA)\n"
            "add_executable(k k.cu)\ninclude(CTest)\nadd_test(NAME k COMMAND k)\n",
        },
        "built",
        ["$MATRIX_PREFIX/build/k"],
    ),
    "meson": (
        ["meson", "ninja"],
        MAIN | {"meson.build": "project('demo', 'c')\ntest('runs', executable('demo', 'main.c', install: true))\n"},
        "passed",
        ["$MATRIX_PREFIX/bin/demo"],
    ),
    "make-with-a-stale-output": (
        ["make"],
        MAIN | {"Makefile": "main: main.c\ncheck: main\n\t./main\n", "main": "#!/bin/false", "tool.sh": "#!/bin/sh"},
        "passed",
        ["$MATRIX_PREFIX/main"],
    ),
}


@pytest.mark.parametrize(("programs", "files", "status", "artifacts"), PROJECTS.values(), ids=PROJECTS)
def test_what_init_writes_works_at_once(project, programs, files, status, artifacts):
    need("cc", *programs)
    project.write(files)
    project.commit()

    assert project.samebuild("init").returncode == 0
    outcome = project.run()

    assert (outcome.exit_code, outcome.entry["status"]) == (0, status), outcome
    assert [artifact["path"] for artifact in outcome.entry["artifacts"]] == artifacts
    assert project.git("status", "--porcelain").split() == ["??", "matrix.yaml", "??", "noxfile.py"]


def test_a_python_project_is_tested_as_an_installed_wheel(project):
    project.write(
        {
            "pyproject.toml": '[project]\nname = "demo"\nversion = "1"\ndependencies = ["idna >= 3"]\n',
            "src/demo/__init__.py": "import idna\n",
            "tests/test_demo.py": "import demo\ndef test_installed(): assert 'site-packages' in demo.__file__\n",
        }
    )
    project.samebuild("init")
    entry = project.run().entry

    if entry["status"] == "failed" and entry["phases"][-1]["name"] == "setup":
        lacking(f"pip cannot install from a package index here: {entry['phases'][-1]['first_errors']}")
    assert (entry["status"], entry["tests"]["passed"]) == ("passed", 1)
    assert [artifact["path"] for artifact in entry["artifacts"]] == ["dist/demo-1-py3-none-any.whl"]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_samebuild_starts_another_project(project, tmp_path, environment_without_samebuild, origin):
    need("cc", "cmake", "make")
    tools = environment_without_samebuild
    source = Project(tmp_path / "source")
    copy_from_repository(source.path, "orchestrator", "pyproject.toml", "README.md", ".gitignore")
    source.commit()
    target = f"git+{source.path.as_uri()}"
    if origin == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=source.path, check=True)
        (target,) = source.path.glob("dist/*.whl")
    subprocess.run([tools / "python", "-m", "pip", "install", "--no-index", "--no-build-isolation", target], check=True)
    project.write(CMAKE)

    for command in ("init", "run"):
        subprocess.run([tools / "samebuild", command], cwd=project.path, check=True)

    (entry,) = json.loads((project.path / "reports/latest/run.json").read_text())["entries"]
    assert (entry["status"], entry["tests"]["passed"]) == ("passed", 1)
    assert [artifact["path"] for artifact in entry["artifacts"]] == ["$MATRIX_PREFIX/bin/demo"]
    assert (project.path / "reports/latest/index.html").is_file()


def test_nothing_is_replaced_and_no_report_of_the_project_is_hidden(project):
    project.write(CMAKE | {"noxfile.py": "mine", "reports/q1.md": "mine"})
    (project.path / "matrix.yaml").symlink_to("elsewhere.yaml")
    project.commit()

    done = project.samebuild("init")

    assert done.returncode == 0
    assert done.stdout.count("exists already") == 2
    assert project.git("status", "--porcelain", "--ignored", "--untracked-files") == "?? reports/q1.md\n"


@pytest.mark.parametrize(
    ("top", "cuda"), [("add_subdirectory(src)", True), ("if(GPU)\n  add_subdirectory(src)\nendif()", False)]
)
def test_cuda_is_noticed_in_a_folder_that_is_always_added(project, top, cuda):
    project.write(
        {"CMakeLists.txt": f"project(x)\n{top}\n", "src/CMakeLists.txt": "project(${N} LANGUAGES CXX CUDA)\n"}
    )

    assert propose(project.path).cuda is cuda


def test_the_hints_are_valid_entries(project):
    project.write(CMAKE | {"Dockerfile": "FROM scratch"})
    text = matrix_text(propose(project.path))
    project.matrix(re.sub(r"(?m)^  # (- |  )", r"  \1", text))

    done = project.samebuild("plan")

    assert done.returncode == 0
    assert all(name in done.stdout for name in ("host", "gcc", "clang", "nvidia-sm_80", "nvidia-sm_90"))


def test_an_unknown_project_gets_a_matrix_that_does_not_pass_until_it_is_filled_in(project):
    assert "Found no" in project.samebuild("init").stdout
    assert project.run().exit_code == 1


@pytest.mark.parametrize("text", ["[project", "project = 1", "[project]\ndependencies = 1"])
def test_a_broken_pyproject_is_named_and_nothing_is_written(project, text):
    project.write({"pyproject.toml": text})

    done = project.samebuild("init")

    assert done.returncode == 2
    assert "pyproject.toml" in done.stderr
    assert not (project.path / "matrix.yaml").exists()


def test_the_projects_own_extras_are_not_looked_for_in_the_index(tmp_path):
    (tmp_path / "test_it.py").touch()
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "my.pkg"\n[project.optional-dependencies]\n'
        'plot = ["matplotlib", "my-pkg[test]"]\ntest = ["My_Pkg[plot]", "mock; python_version < \'4\'"]\n'
    )

    command = propose(tmp_path).setup.splitlines()[-1]

    assert command.endswith("""setuptools wheel pytest 'mock; python_version < '"'"'4'"'"'' matplotlib""")


@given(st.lists(st.from_regex(r"[!-~][ -~é中]*", fullmatch=True), min_size=1).map("\n".join))
def test_any_script_is_read_back_as_it_was_proposed(script):
    defaults = yaml.safe_load(matrix_text(Proposal(kind="Make", setup=script, build=script)))["defaults"]

    assert defaults == {"setup": script + "\n", "build": script + "\n"}


def test_what_cmake_fetches_is_fetched_in_setup_so_that_the_build_has_no_network(project):
    need("cc", "cmake", "make")
    part = Project(project.path / "upstream")
    part.write({"CMakeLists.txt": "add_library(part INTERFACE)\n"})
    part.commit()
    part.git("bundle", "create", "--quiet", "../part.bundle", "HEAD", "main")
    shutil.rmtree(part.path)
    fetch = "FetchContent_Declare(part GIT_REPOSITORY ${CMAKE_SOURCE_DIR}/part.bundle GIT_TAG main)"
    use = "FetchContent_MakeAvailable(part)\nget_target_property(found part TYPE)"
    project.write(CMAKE | {"CMakeLists.txt": f"{CMAKE['CMakeLists.txt']}include(FetchContent)\n{fetch}\n{use}\n"})
    project.samebuild("init")
    text = (project.path / "matrix.yaml").read_text()
    assert "network" not in yaml.safe_load(text)["defaults"]

    project.matrix(text.replace("    cmake -S . -B build", "    rm part.bundle\n    cmake -S . -B build"))

    assert project.run().entry["status"] == "passed"


DOWNLOADS = "ExternalProject_Add(x URL somewhere)\n"


@pytest.mark.parametrize(
    ("top", "network"),
    [
        (DOWNLOADS, ("build",)),
        (f"if(DOCS)\n  if(A)\n  endif()\n  {DOWNLOADS}endif()", ()),
        (f"if(DOCS)\nelse()\n  {DOWNLOADS}endif()", ("build",)),
        (f"if(NOT DOCS)\n  {DOWNLOADS}endif()", ("build",)),
        (f"if(DEMO_BUILD_TESTS)\n  {DOWNLOADS}endif()", ("build",)),
    ],
)
def test_the_build_gets_a_network_only_if_it_downloads_with_the_options_that_it_is_given(project, top, network):
    docs = 'option(DOCS "Build (the) docs")\nif(DOCS)\n  add_subdirectory(docs)\nendif()\n'
    project.write(CMAKE | {"CMakeLists.txt": CMAKE["CMakeLists.txt"] + docs + top, "docs/CMakeLists.txt": DOWNLOADS})

    assert propose(project.path).network == network


def test_each_back_end_that_is_off_by_default_gets_an_entry_that_turns_it_on(project):
    options = 'option(WITH_CUDA "" OFF)\noption(DEMO_USE_MUSA "" OFF)\noption(WITH_CUDA_GRAPHS "" OFF)\n'
    project.write(CMAKE | {"CMakeLists.txt": CMAKE["CMakeLists.txt"] + options})
    project.matrix(re.sub(r"(?m)^  # (- |  )", r"  \1", matrix_text(propose(project.path))))

    matrix = load_matrix(project.path / "matrix.yaml")

    assert [(entry.name, entry.vendor, entry.env.get("CMAKE_ARGS")) for entry in matrix.entries] == [
        ("host", "cpu", None),
        ("gpu", "nvidia", "-DWITH_CUDA=ON"),
        ("moore", "moore", "-DDEMO_USE_MUSA=ON"),
    ]
    assert [entry.name for entry in matrix.select()] == ["host"]
    assert "$CMAKE_ARGS" in matrix.entries[0].build


LISTED = '[project]\nname = "a"\ndynamic = ["dependencies"]\n[tool.setuptools.dynamic]\ndependencies.file = "needs.txt"'


@pytest.mark.parametrize(
    ("files", "installed", "inputs", "network"),
    [
        ({"setup.py": "import numpy\nsetup(install_requires=['idna'])"}, "numpy idna", (), ()),
        ({"setup.py": "setup()"}, "wheel", (), ()),
        ({"setup.py": "setup(install_requires=read())"}, "wheel", (), ("install",)),
        ({"setup.py": "setup(**{'install_requires': []})"}, "wheel", (), ("install",)),
        ({"setup.py": "setup()", "setup.cfg": "install_requires = idna"}, "wheel", (), ("install",)),
        ({"setup.py": "print 'old'"}, "wheel", (), ("install",)),
        ({"pyproject.toml": LISTED, "needs.txt": "# see a/b\nidna"}, "-r needs.txt", ("needs.txt",), ()),
        ({"pyproject.toml": LISTED, "needs.txt": "-r more.txt"}, "-r needs.txt", None, ()),
        ({"pyproject.toml": LISTED, "needs.txt": "wheels/a.whl"}, "-r needs.txt", None, ()),
        ({"pyproject.toml": '[project]\nname = "a"\n[tool.setuptools_scm]'}, "setuptools-scm wheel", (), ()),
    ],
)
def test_setup_installs_what_a_wheel_needs_and_sees_only_the_files_that_it_reads(
    project, files, installed, inputs, network
):
    project.write(files)

    proposal = propose(project.path)

    assert proposal.setup.endswith(installed)
    assert (proposal.setup_inputs, proposal.network) == (inputs, network)
