"""What this package needs from an entry's container, and the shell scripts that it sends there."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Protocol

SOURCE = "/src"
HOME = "/matrix/toolchain"
"""Ours to write in. The scripts in `sh/` spell it out, since they must work in a cleared environment."""
PYTORCH_NVCC = f"{HOME}/pytorch-nvcc"
WAY_OUT = "build without the stubs, through `reproducible: false` and `ccache: false`"
_SCRIPTS = Path(__file__).with_name("sh")


@dataclass(frozen=True)
class Captured:
    exit_code: int
    text: str


class Workspace(Protocol):
    def capture(self, script: str) -> Captured:
        """Run a POSIX sh script, without `-e`, in the source folder after the entry's activation.

        The text is its standard output and error together. None of its processes outlives it.
        """

    def host_pid(self) -> int | None:
        """The container's first process as this host numbers it, if it runs on this host."""


def script_names() -> list[str]:
    return sorted(path.name for path in _SCRIPTS.iterdir())


@cache
def script(name: str) -> str:
    """A file of `sh/` without its comments and indentation, which a shell would read again at every compile."""
    lines = (_SCRIPTS / name).read_text().splitlines()
    return "".join(f"{line}\n" for line in map(str.strip, lines) if line and not line.startswith("# "))
