"""Tells how a project is built, and proposes the phases of the simpler build systems."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from orchestrator.workflows.starter.cmake import CMakeProject, propose_cmake
from orchestrator.workflows.starter.proposal import (
    EVERYTHING_INSTALLED,
    VENV_ON_PATH,
    Proposal,
    calls,
    code_of,
    copy_binaries,
)
from orchestrator.workflows.starter.wheels import propose_wheel, read_pyproject

_FOREIGN_FOLDERS = {"reports", "node_modules", "third_party", "3rdparty", "extern", "external", "vendor", "subprojects"}
_GENERATED_FOLDER_MARKS = {"CMakeCache.txt", "pyvenv.cfg", "conda-meta", "meson-info"}


def propose(folder: Path) -> Proposal:
    """Raises UsageError for a pyproject.toml that cannot be read."""
    files = list(_own_files(folder))
    has_cuda = any(path.suffix == ".cu" for path in files)
    pyproject = read_pyproject(folder / "pyproject.toml")
    # Python comes first: a package with a compiled part has one of the other build files too.
    if "build-system" in pyproject or (folder / "setup.py").is_file():
        return propose_wheel(folder, files, pyproject, has_cuda=has_cuda)
    if (folder / "CMakeLists.txt").is_file():
        return propose_cmake(CMakeProject(folder, files))
    if (folder / "meson.build").is_file():
        return _meson(files, cuda=has_cuda)
    if "project" in pyproject:
        return propose_wheel(folder, files, pyproject, has_cuda=has_cuda)
    for name in ("GNUmakefile", "makefile", "Makefile"):
        if (folder / name).is_file():
            return _make(folder / name, cuda=has_cuda)
    return Proposal(kind=None, build='echo "error: write the build commands into matrix.yaml" >&2; exit 1')


def _own_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        if Path(parent) != folder and _GENERATED_FOLDER_MARKS.intersection(names + folders):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _FOREIGN_FOLDERS)
        yield from filter(Path.is_file, (Path(parent, name) for name in sorted(names)))


def _meson(files: list[Path], *, cuda: bool) -> Proposal:
    code = code_of(path for path in files if path.name == "meson.build")
    if re.search(r"\binstall\s*:\s*true|\binstall_(headers|data|subdir)\s*\(", code):
        install = "meson install -C build"
    else:
        install = copy_binaries("build -name 'meson-*' -prune -o") if calls(code, r"executable|\w*library") else ""
    test = (
        "meson test -C build --print-errorlogs || status=$?\n"
        'cp build/meson-logs/testlog.junit.xml "$MATRIX_RESULTS"\n'
        'exit "${status:-0}"'
    )
    return Proposal(
        kind="Meson",
        setup='meson --version || { python3 -m venv "$HOME/venv"; pip install meson ninja; }',
        setup_inputs=(),
        activate=VENV_ON_PATH,
        build='meson setup build --buildtype release --prefix "$MATRIX_PREFIX" --libdir lib\n'
        'meson compile -C build -j "$MATRIX_JOBS"',
        install=install,
        test=test if calls(code, "test") else "",
        artifacts=EVERYTHING_INSTALLED if install else "",
        cuda=cuda,
    )


def _make(makefile: Path, *, cuda: bool) -> Proposal:
    target = re.search(r"(?m)^(test|check|tests)[ \t]*:(?!=)", code_of([makefile]))
    return Proposal(
        kind="Make",
        # Every file in the copy has the same time, so an old output would look up to date.
        build='make --always-make -j "$MATRIX_JOBS"',
        install=copy_binaries(f". -name .git -prune -o -newer {makefile.name}"),
        test=f"make {target[1]}" if target else "",
        junit=False,
        artifacts=EVERYTHING_INSTALLED,
        cuda=cuda,
    )
