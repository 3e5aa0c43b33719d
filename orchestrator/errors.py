"""Every exception that samebuild raises on purpose, and the exit code of each.

A failed build or test is a result, not an exception. These are for bad input and broken infrastructure.
"""

from enum import IntEnum


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    INCOMPLETE = 3
    INTERRUPTED = 130


class SamebuildError(Exception):
    """The message is written for the user: what is wrong, where, and what to try next."""

    exit_code = ExitCode.INCOMPLETE


class UsageError(SamebuildError):
    """A bad argument, or a file that is not what the command needs."""

    exit_code = ExitCode.USAGE


class MatrixError(UsageError):
    """Every mistake found in a matrix, one a line."""

    def __init__(self, mistakes: list[str]) -> None:
        super().__init__("\n".join(mistakes))
        self.mistakes = mistakes


class EngineError(SamebuildError):
    """The engine or a container failed."""


class DeviceError(SamebuildError):
    """A leased device cannot be exposed, or the container does not see exactly the leased ones."""


class CardError(DeviceError):
    """The container does not get on with the cards that it was given. Others may do."""

    def __init__(self, message: str, suspects: list[str]) -> None:
        super().__init__(message)
        self.suspects = suspects
        """The ids of the cards that may be at fault."""


class ClusterError(SamebuildError):
    """The scheduler or a worker cannot be reached or used."""


class ServiceError(SamebuildError):
    """A CI service's API cannot be reached, or refuses a request."""


class DamagedPackError(SamebuildError):
    """A file that came from another host is not the one that its name stands for."""

    def __init__(self, sha256: str) -> None:
        super().__init__(sha256)
        self.sha256 = sha256

    def __str__(self) -> str:
        return f"the pack {self.sha256} is damaged: its content is not what its name says"


class UnavailableError(SamebuildError):
    """This host lacks an engine, image, compiler or device. An `optional` entry is skipped."""


class NoDeviceError(UnavailableError):
    """The host has no fitting device, or none became idle in time."""


class RefusedError(UnavailableError):
    """The engine cannot grant a limit or a privilege."""


class UnsupportedError(SamebuildError):
    """The entry's compiler refuses its arch, host compiler, flags or version range."""


class UnreadableReportError(SamebuildError):
    """A JUnit file is empty, cut off, not JUnit or past a limit. That is not the same as holding no tests."""

    exit_code = ExitCode.FAILED


class CancelledError(SamebuildError):
    """The run was interrupted."""

    exit_code = ExitCode.INTERRUPTED
