"""How entries are to be run, beyond what the matrix says."""

from dataclasses import dataclass

from orchestrator.sources.git_index import SOURCE_EPOCH


@dataclass(frozen=True, kw_only=True)
class Pins:
    """What is the same in every entry and run. Only `verify --vary` changes it."""

    source_path: str = "/src"
    epoch: int = SOURCE_EPOCH
    """SOURCE_DATE_EPOCH and every source file's time: 2024-01-01."""
    umask: str = "022"
    locale: str = "C.UTF-8"
    locale_script: str = ""
    """Shell text that puts another locale in its place, since only the container knows which ones it has."""
    time_zone: str = "UTC"
    hostname: str = "samebuild"
    jobs: int | None = None


@dataclass(frozen=True, kw_only=True)
class Options:
    strict: bool = False
    """An `optional` entry that cannot run is an error too."""
    build_only: bool = False
    read_cache: bool = True
    write_cache: bool = True
    repeat: int = 1
    pins: Pins = Pins()
