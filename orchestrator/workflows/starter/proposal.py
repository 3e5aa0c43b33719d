"""What `init` proposes for a project, and the reading of build files that every build system's guess needs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

VENV_ON_PATH = 'export PATH="$HOME/venv/bin:$PATH"'
EVERYTHING_INSTALLED = "$MATRIX_PREFIX/**/*"


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """The values of matrix keys. An empty one is left out."""

    kind: str | None
    """The build system's name, or None if it is not one that we know."""
    build: str
    setup: str = ""
    setup_inputs: tuple[str, ...] | None = None
    """The only source files that `setup` reads, where that is certain."""
    activate: str = ""
    install: str = ""
    test: str = ""
    junit: bool = True
    artifacts: str = ""
    network: tuple[str, ...] = ()
    """The phases that need the network, besides `setup`."""
    cuda: bool = False
    """Whether the build needs nvcc as it stands."""
    asks_card_for_arch: bool = False
    """Whether it needs to be told an arch, since it sees no card."""
    back_ends: dict[str, str] = field(default_factory=dict)
    """By vendor, the `CMAKE_ARGS` that turn on a back end which is off by default."""


def code_of(paths: Iterable[Path]) -> str:
    """The files' text without comment lines."""
    text = "\n".join(path.read_text("utf-8-sig", "replace") for path in paths if path.is_file())
    return re.sub(r"(?m)^[ \t]*#.*", "", text)


def calls(code: str, command: str) -> bool:
    return bool(re.search(rf"(?i)\b(?:{command})[ \t]*\(", code))


def copy_binaries(where: str) -> str:
    """Stands in for an install rule."""
    return (
        f"find {where} -type f \\( -perm -u+x -o -name '*.a' \\) \\\n"
        '  -exec cp --parents --target-directory "$MATRIX_PREFIX" {} +'
    )
