"""Addresses from a run's page to the other files of its folder."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from orchestrator.report.log_page import page_name
from orchestrator.report.wording import url
from orchestrator.results.problems import phase_of_suite
from orchestrator.results.record import EntryResult, Phase

LINKED_FILES = 50


@dataclass(frozen=True)
class Links:
    paged_logs: Collection[str]
    """The logs that could be read, and so have a page."""

    def log(self, phase: Phase) -> str | None:
        """The page of its log, at the first error."""
        if not phase.log or phase.log not in self.paged_logs:
            return None
        return url(page_name(phase.log)) + f"#L{phase.first_error_line}" * bool(phase.first_error_line)

    def unrecorded_logs(self, entry: EntryResult) -> dict[str, str]:
        """Of an entry that was at work when its run was killed, by name."""
        logs = [] if entry.phases else sorted(log for log in self.paged_logs if log.startswith(f"{entry.folder}/"))
        return {_file_name(log): url(page_name(log)) for log in logs}

    def suite_logs(self, entry: EntryResult, suite: str) -> dict[str, str]:
        """The pages that may tell of a broken test, by the log's name: one for each shard and round that failed."""
        failed = [phase for phase in entry.phases if not phase.ok and phase.name.partition(":")[0] == "test"]
        own = [phase for phase in failed if phase.name == phase_of_suite(suite)] or failed
        return {_file_name(log): url(page_name(log)) for phase in own if (log := phase.log or "") in self.paged_logs}

    def test_logs(self, entry: EntryResult, suite: str, test: str) -> dict[str, str]:
        return {name: f"{page}#test={url(test)}" for name, page in self.suite_logs(entry, suite).items()}

    @staticmethod
    def kept_files(entry: EntryResult, suite: str) -> dict[str, str]:
        """What a suite left in `$MATRIX_RESULTS`, by name."""
        files = [file for each in entry.suites if each.name == suite for file in each.files]
        names = Counter(map(_file_name, files))  # shards may each leave one of a name
        return {
            _file_name(file) if names[_file_name(file)] == 1 else file.removeprefix(f"{entry.folder}/"): url(file)
            for file in files[:LINKED_FILES]
        }


def _file_name(path: str) -> str:
    return path.rpartition("/")[2]
