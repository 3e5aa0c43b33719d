"""The limits of one `clean`, and its account of what went and what could not."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path


class Kind(StrEnum):
    RUN = "run"
    ARTIFACTS = "artifacts"
    STATE = "saved state"
    SOURCES = "sources"
    PROBES = "probes"
    CCACHE = "ccache"
    IMAGE = "image"
    LEFTOVER = "leftover"


@dataclass(frozen=True, kw_only=True)
class Retention:
    max_age_seconds: float
    max_bytes: int | None = None
    """For each kind of thing."""
    keep_runs: int

    def too_old(self, used_at: float) -> bool:
        return used_at < time.time() - self.max_age_seconds

    def too_large(self, size_bytes: int) -> bool:
        return self.max_bytes is not None and size_bytes > self.max_bytes

    def why_remove(self, used_at: float, *, full: bool) -> str | None:
        return "past the age limit" if self.too_old(used_at) else "past the size limit" if full else None


@dataclass(frozen=True)
class Removal:
    kind: Kind
    name: str
    size_bytes: int
    reason: str


@dataclass(frozen=True)
class Left:
    """Something that could not be judged or removed."""

    name: str
    reason: str


@dataclass
class Cleaning:
    limits: Retention
    dry_run: bool = False
    removed: list[Removal] = field(default_factory=list)
    left: list[Left] = field(default_factory=list)

    def remove(self, kind: Kind, name: str, size_bytes: int, reason: str, action: Callable[[], bool]) -> bool:
        """Whether it went, or under `dry_run` would. `action` returns False for something that is in use."""
        try:
            gone = self.dry_run or action()
        except OSError as error:
            self.leave(name, error.strerror or str(error))
            return False
        if gone:
            self.removed.append(Removal(kind, name, size_bytes, reason))
        else:
            self.leave(name, "it is in use")
        return gone

    def remove_files(self, kind: Kind, files: Sequence[Path], reason: str) -> None:
        def unlink() -> bool:
            for file in files:
                file.unlink(missing_ok=True)
            return True

        if files:
            name = "1 file" if len(files) == 1 else f"{len(files):,} files"
            self.remove(kind, name, sum(file.lstat().st_size for file in files), reason, unlink)

    def leave(self, name: str, reason: str) -> None:
        self.left.append(Left(name, reason))
