"""The shell text that gives a phase its pinned paths and variables."""

import re
import shlex
from collections.abc import Mapping

from orchestrator.matrix.entry import OWN_VARIABLES
from orchestrator.plan.given import SOURCES_PATH
from orchestrator.plan.step import Description

OWN_PATH = "/matrix"
PREFIX_PATH = f"{OWN_PATH}/prefix"
RESULTS_PATH = f"{OWN_PATH}/results"
SCRIPT_PATH = f"{OWN_PATH}/phase"
PRELUDE_PATH = f"{OWN_PATH}/prelude"
OWN_FOLDERS = (OWN_PATH, PREFIX_PATH, RESULTS_PATH, SOURCES_PATH, f"{OWN_PATH}/toolchain", f"{OWN_PATH}/home")


def exports(variables: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())


def _expandable(name: str, value: str) -> str:
    """Quoted, but for `$MATRIX_...` and the variable's own name, as in `PATH: /opt/bin:$PATH`."""
    names = rf"(?:{'|'.join(OWN_VARIABLES)}|{name})"
    parts = re.split(rf"(\${names}\b|\$\{{{names}\}})", value)
    return "".join(f'"{part}"' if index % 2 else shlex.quote(part) for index, part in enumerate(parts))


def users_exports(variables: Mapping[str, str]) -> str:
    return "".join(f"export {name}={_expandable(name, value)}\n" for name, value in variables.items())


def library_path(folders: tuple[str, ...]) -> str:
    if not folders:
        return ""
    return f'export LD_LIBRARY_PATH={shlex.quote(":".join(folders))}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"\n'


def pinned(description: Description, *, jobs: int) -> str:
    """Enters the source and exports our own variables."""
    settings, pins = description.settings, description.pins
    variables = {
        **description.variables,
        "MATRIX_VENDOR": settings.vendor,
        "MATRIX_ARCH": settings.arch or "",
        "MATRIX_PREFIX": PREFIX_PATH,
        "MATRIX_RESULTS": RESULTS_PATH,
        "MATRIX_SOURCES": SOURCES_PATH,
        # Ninja and PyTorch would otherwise take every core of the host, in each entry.
        **dict.fromkeys(("MATRIX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "MAX_JOBS"), str(jobs)),
        "SOURCE_DATE_EPOCH": str(pins.epoch),
        "LANG": pins.locale,
        "LC_ALL": pins.locale,
        "TZ": pins.time_zone,
        "PYTHONHASHSEED": "0",
    }
    text = f"umask {pins.umask}\ncd {pins.source_path} || exit\n"
    return (
        text
        + f'[ -w "${{HOME:-/nowhere}}" ] || export HOME={OWN_PATH}/home\n'
        + exports(variables)
        + pins.locale_script
    )


def activation(description: Description) -> str:
    """One command. Vendors' scripts do not survive `set -e`, so only their last status counts."""
    commands = []
    for script in filter(None, (description.vendor.activate.strip(), description.settings.activate.strip())):
        if re.fullmatch(r"[^\s=;&|<>()]+", script):
            script = f". {script}" if script.startswith(("/", "$", "~", "./")) else f". ./{script}"
        commands.append(f"{{ {script}\n}}")
    return " && ".join(commands) or ":"


def prelude(description: Description, compilers: str) -> str:
    """What runs in a phase's own shell, before its script."""
    return f"{activation(description)} || {{ echo 'error: `activate` failed'; exit 1; }}\n{compilers}\n"


def strictly(prelude: str) -> str:
    """After it, a script stops at its first failing command."""
    return f"{prelude}command set -o pipefail 2>/dev/null\nset -e\n"


def write_script(script: str, *, prelude: str) -> str:
    """Puts `script` at SCRIPT_PATH. The prelude takes no line of its own, so messages give the user's line numbers."""
    whole = f". {PRELUDE_PATH}; {script}\n"
    return (
        f"printf %s {shlex.quote(prelude)} >{PRELUDE_PATH} && printf %s {shlex.quote(whole)} >{SCRIPT_PATH} || exit\n"
    )


def signature(description: Description) -> list[object]:
    """All of the above as a step gets it, so that only a release that changes it drops the caches."""
    env = users_exports(description.settings.env)
    return [OWN_FOLDERS, pinned(description, jobs=0), env, write_script("", prelude=strictly(prelude(description, "")))]
