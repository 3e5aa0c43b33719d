"""An entry with all that its names stand for: its vendor, its frozen sources and the values of its secrets."""

from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.devices.vendor import Vendor
from orchestrator.engines.seam import Recipe
from orchestrator.matrix.entry import Entry
from orchestrator.plan.options import Options
from orchestrator.results.record import EntryResult
from orchestrator.results.runs import entry_folder_name
from orchestrator.sources.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True)
class ResolvedEntry:
    entry: Entry
    vendor: Vendor
    image: str | Recipe
    source: Snapshot
    extra_sources: dict[str, Snapshot] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    volumes: dict[str, Path] = field(default_factory=dict)
    """Where a volume is, by its `source`, if that is not beside the matrix."""
    matrix_file: Path
    """Volumes and a vendor's `list` are relative to its folder."""
    options: Options = field(default_factory=Options)
    durations: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each suite that is split: the seconds that each test last took."""
    avoid_hosts: tuple[str, ...] = ()
    """In a cluster it goes to one of these only if no other host can serve it."""

    @property
    def identity(self) -> tuple[str, str]:
        """The same from run to run."""
        return str(self.matrix_file), self.entry.name


def blank_result(entry: Entry) -> EntryResult:
    return EntryResult(name=entry.name, vendor=entry.vendor, arch=entry.arch, folder=entry_folder(entry.name))


def entry_folder(name: str) -> str:
    """Where a run keeps the files of an entry."""
    return f"entries/{entry_folder_name(name)}"
