"""The project's tasks. `scripts/nox` runs them where nox is not installed."""

import logging
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import nox

ROOT = Path(__file__).resolve().parent
TOOLS = ROOT / ".venv" / "bin"
FLOOR_TESTS = (
    *("tests/matrix", "tests/results", "tests/report/test_outputs.py", "tests/artifacts/test_archives.py"),
    *("tests/artifacts/test_inspect.py", "tests/run/test_commands.py"),
)

nox.options.sessions = ["matrix"]


@nox.session(python=False)
def matrix(session: nox.Session) -> None:
    """Build, install, test and hash the matrix: `nox -s matrix -- ARGS` is `samebuild run ARGS`."""
    # Not session.run: on Ctrl-C it kills its child before the containers are gone, and it turns every failure into 1.
    args = ["run", *session.posargs]
    try:
        metadata.distribution("samebuild")
    except metadata.PackageNotFoundError:
        _set_up(session, "runtime")
        os.execv(TOOLS / "python", [str(TOOLS / "python"), "-m", "orchestrator", *args])
    sys.path.insert(0, str(ROOT))
    from orchestrator.cli import main

    # nox sets the root logger to DEBUG, which would print every request to the engine.
    logging.getLogger().setLevel(logging.WARNING)
    if exit_code := main(args):
        sys.exit(exit_code)


@nox.session(python=False)
def images(session: nox.Session) -> None:
    """Build the images of the selected entries; by default, the CPU's."""
    _set_up(session, "runtime")
    _run(session, "python", "-m", "scripts.build_images", *session.posargs)


@nox.session(python=False)
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments go to pytest."""
    _set_up(session, "dev")
    _run(session, "pytest", "-n", "2", *session.posargs)


@nox.session(python=False)
def lint(session: nox.Session) -> None:
    """Check style, types and the order of the layers."""
    _set_up(session, "dev")
    _run(session, "ruff", "check", ".")
    _run(session, "ruff", "format", "--check", ".")
    _run(session, "mypy")
    _run(session, "lint-imports")


@nox.session(python=False)
def floors(session: nox.Session) -> None:
    """Run the tests that reach each dependency, with the oldest version that pyproject.toml allows of each."""
    import tomllib  # nox itself may run on an older Python

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    oldest = [requirement.replace(">=", "==") for requirement in project["dependencies"]]
    venv = ROOT / ".nox" / "floors"
    session.run(sys.executable, "-m", "venv", str(venv))
    python = str(venv / "bin" / "python")
    tools = ("pytest", "pytest-timeout", "hypothesis", "jsonschema")
    session.run(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *oldest, *tools)
    session.run(python, "-m", "pytest", "--quiet", *(session.posargs or FLOOR_TESTS), env={"PYTHONPATH": str(ROOT)})


@nox.session(python=False)
def bench(session: nox.Session) -> None:
    """Run benchmarks/NAME.py for each name given; by default, all of them."""
    known = sorted(path.stem for path in ROOT.glob("benchmarks/*.py") if '"__main__"' in path.read_text("utf-8"))
    if unknown := [name for name in session.posargs if name not in known]:
        session.error(f"no benchmark is called {', '.join(unknown)}; choose from {', '.join(known)}")
    _set_up(session, "dev")
    for name in session.posargs or known:
        _run(session, "python", f"benchmarks/{name}.py")


def _set_up(session: nox.Session, kind: str) -> None:
    if subprocess.call(["sh", ROOT / "scripts" / "venv", kind]):
        session.error("could not set up .venv")


def _run(session: nox.Session, tool: str, *args: str) -> None:
    """Run a tool of .venv, leaving it time to stop its private engines after Ctrl-C."""
    session.run(str(TOOLS / tool), *args, env={"PYTHONPATH": str(ROOT)}, interrupt_timeout=30, terminate_timeout=10)
