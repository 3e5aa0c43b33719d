"""How entries are to be run, beyond what the matrix says."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.matrix.entry import Entry
from orchestrator.results.masking import without_credentials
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
    suites: Sequence[str] = ()
    """The names of the only suites to run."""
    test_env: Mapping[str, str] = field(default_factory=dict)
    """More variables for every suite."""
    image: str | None = None
    """Takes the place of every entry's."""
    devices: Sequence[str] = ()
    """Takes the place of every entry's `gpu.ids`."""
    export_to: Path | None = None
    builds_from: Path | None = None
    is_baseline: bool = False
    """Whether this is the old side of `--against`, whose builds an export keeps apart."""

    @property
    def overrides(self) -> list[str]:
        """The options by which a run departs from its matrix, as they are typed."""
        return [
            *(f"--suite={name}" for name in self.suites),
            *(f"--test-env={name}={without_credentials(value)}" for name, value in self.test_env.items()),
            *([f"--image={self.image}"] if self.image else []),
        ]

    def applied_to(self, entry: Entry) -> Entry:
        suites = {
            name: suite.model_copy(update={"env": {**suite.env, **self.test_env}})
            for name, suite in entry.test.items()
            if name in self.suites or not self.suites
        }
        return entry.model_copy(update={"test": suites, "image": self.image or entry.image})
