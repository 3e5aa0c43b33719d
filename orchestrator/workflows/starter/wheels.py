"""Reads a Python project's build files, and proposes the phases that build its wheel and test it once installed.

`setup` installs everything that the later phases need, so that they have no network and the build can be reused.
"""

import ast
import re
import shlex
import tomllib
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from orchestrator.errors import UsageError
from orchestrator.workflows.starter.cmake import CMakeProject, downloads_otherwise, fetches_at_configure
from orchestrator.workflows.starter.proposal import VENV_ON_PATH, Proposal, code_of

_TEST_GROUPS = ("test", "tests", "testing", "dev")
_SCIKIT_BUILD = "scikit_build_core.build"
# What a build back end asks for only once it runs, which is too late to download it.
_LATE_REQUIREMENTS = {_SCIKIT_BUILD: ["cmake", "ninja"], "mesonpy": ["ninja", "patchelf"]}
# What a setup.py may import without having declared it anywhere, by module.
_SETUP_IMPORTS = {
    "torch": ["torch", "ninja"],
    "numpy": ["numpy"],
    "Cython": ["cython"],
    "pybind11": ["pybind11"],
    "packaging": ["packaging"],
    "skbuild": ["scikit-build", "cmake", "ninja"],
}
_NAMES_ANOTHER_FILE = re.compile(r"(?m)^\s*[-./]|/|\.(whl|zip|gz)\b|\bfile:")


def read_pyproject(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig", "replace")) if path.is_file() else {}
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path}: {error}; mend it and run init again") from None


def propose_wheel(folder: Path, files: list[Path], pyproject: dict[str, Any], *, has_cuda: bool) -> Proposal:
    has_tests = any(fnmatch(path.name, "test_*.py") or fnmatch(path.name, "*_test.py") for path in files)
    try:
        backend = pyproject.get("build-system", {}).get("build-backend", "setuptools")
        dependencies, lists = _dependencies(folder, pyproject)
        wanted = [*_build_requirements(folder, pyproject, backend), *(dependencies or [])]
        requirements = _without_own_extras(wanted + _test_requirements(pyproject) * has_tests, pyproject)
    except (AttributeError, TypeError):
        raise UsageError(f"{folder / 'pyproject.toml'}: a table or list has the wrong type; mend it") from None
    lists += [
        name for name in ("requirements-test.txt", "requirements-dev.txt") if has_tests and (folder / name).is_file()
    ]
    listed = "\n".join([*requirements, code_of(folder / name for name in lists)])
    uses_torch = bool(re.search(r"(?im)^torch\b(?!-)", listed))

    install = "pip install dist/*.whl"
    setup = ['python3 -m venv "$HOME/venv"']
    if uses_torch:
        # Whatever else the image has must not stand in for the wheel under test, or for a pytest that can see it.
        setup = ['python3 -m venv --system-site-packages "$HOME/venv"  # keeps a vendor\'s own PyTorch']
        setup += ["pip install --no-cache-dir --ignore-installed pytest"] * has_tests
        install = f"pip install --force-reinstall --no-deps dist/*.whl\n{install}"
    arguments = [*requirements, *(word for name in lists for word in ("-r", name))]
    setup.append(f"pip install --no-cache-dir {shlex.join(arguments)}")

    cmake = CMakeProject(folder, files)
    in_use = cmake.code_in_use([]) if cmake.top else ""
    back_ends = cmake.back_ends if backend == _SCIKIT_BUILD else {}  # it reads CMAKE_ARGS
    network = {"build": fetches_at_configure(in_use) or downloads_otherwise(in_use), "install": dependencies is None}
    return Proposal(
        kind="Python",
        setup="\n".join(setup),
        setup_inputs=None if _NAMES_ANOTHER_FILE.search(listed) else tuple(lists),
        activate=VENV_ON_PATH,
        build="rm -rf dist\npip wheel --no-build-isolation --check-build-dependencies --no-deps -v -w dist .",
        install=install,
        test='pytest --junitxml "$MATRIX_RESULTS/pytest.xml"' if has_tests else "",
        artifacts="dist/*.whl",
        network=tuple(phase for phase, needed in network.items() if needed),
        cuda=cmake.always_needs_cuda or (has_cuda and "nvidia" not in back_ends),
        asks_card_for_arch=uses_torch or cmake.asks_card_for_arch,
        back_ends=back_ends,
    )


def _build_requirements(folder: Path, pyproject: dict[str, Any], backend: str) -> list[str]:
    wanted = [*pyproject.get("build-system", {}).get("requires", ["setuptools"]), *_LATE_REQUIREMENTS.get(backend, [])]
    if "setuptools_scm" in pyproject.get("tool", {}) or "metadata.setuptools_scm" in repr(pyproject.get("tool")):
        wanted.append("setuptools-scm")
    if backend.startswith("setuptools"):
        imported = re.findall(r"(?m)^\s*(?:import|from)\s+(\w+)", code_of([folder / "setup.py"]))
        wanted += ["wheel", *(name for module in imported for name in _SETUP_IMPORTS.get(module, []))]
        wanted += _setup_argument(folder, "setup_requires") or []
    return wanted


def _dependencies(folder: Path, pyproject: dict[str, Any]) -> tuple[list[str] | None, list[str]]:
    """What the wheel needs to be installed, or None if only the build can tell; and the files that list more."""
    project = pyproject.get("project")
    if project is not None and "dependencies" not in project.get("dynamic", []):
        return project.get("dependencies", []), []
    dynamic = pyproject.get("tool", {}).get("setuptools", {}).get("dynamic", {})
    if names := dynamic.get("dependencies", {}).get("file"):
        return [], [names] if isinstance(names, str) else list(names)
    if (folder / "setup.py").is_file() and "install_requires" not in code_of([folder / "setup.cfg"]):
        return _setup_argument(folder, "install_requires"), []
    return None, []


def _setup_argument(folder: Path, name: str) -> list[str] | None:
    """A list that setup.py gives to `setup()`, or None if it is computed. The file is never run."""
    code = code_of([folder / "setup.py"])
    with suppress(SyntaxError, ValueError, RecursionError):
        given = [node.value for node in ast.walk(ast.parse(code)) if isinstance(node, ast.keyword) and node.arg == name]
        if name not in code:
            return []
        if len(given) == 1 and isinstance(given[0], ast.List | ast.Tuple):
            return list(ast.literal_eval(given[0]))
    return None


def _test_requirements(pyproject: dict[str, Any]) -> list[str]:
    groups = pyproject.get("dependency-groups", {}) | pyproject.get("project", {}).get("optional-dependencies", {})
    return ["pytest", *next((groups[name] for name in _TEST_GROUPS if name in groups), [])]


def _without_own_extras(wanted: list[str], pyproject: dict[str, Any]) -> list[str]:
    """`name[extra]` means this project, which pip would look for in the index. The extra's own list takes its place."""
    project = pyproject.get("project", {})
    extras = dict(project.get("optional-dependencies", {}))
    own_name = re.sub(r"\\?[-_.]+", "[-_.]+", re.escape(project.get("name", "")))
    requirements: dict[str, None] = {}
    for requirement in wanted:  # grows as the extras are met
        if not isinstance(requirement, str):
            continue
        if own := re.match(rf"(?i)\s*{own_name}\s*\[(.*?)\]", requirement):
            wanted += [item for extra in own[1].split(",") for item in extras.pop(extra.strip(), [])]
        else:
            requirements[" ".join(requirement.split())] = None
    return list(requirements)
