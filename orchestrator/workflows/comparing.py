"""`samebuild compare`: tell files from runs. Two files are compared without loading what runs need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.artifacts.compare import compare_paths, files_under, with_kernels_counted
from orchestrator.artifacts.verdicts import Comparison, Likeness

if TYPE_CHECKING:
    from orchestrator.results.answers import Answer
    from orchestrator.workflows.comparing_runs import Operand

_RUN_FILE = "run.json"


@dataclass(frozen=True)
class Operands:
    old: "Operand"
    new: "Operand"
    entries: Sequence[str] = ()
    """Globs that narrow two runs."""

    @classmethod
    def named(cls, old: str, new: str, *, reports: Path, entries: Sequence[str] = ()) -> "Operands":
        """Each is a file, a folder, a run or `RUN:ENTRY`. Raises UsageError if a name stands for nothing."""
        before, after = _plain_path(old), _plain_path(new)
        if before and after:
            return cls(before, after, entries)
        from orchestrator.workflows.comparing_runs import find_stored

        return cls(before or find_stored(old, reports), after or find_stored(new, reports), entries)

    def compare(self, allowed: Likeness = Likeness.IDENTICAL) -> "Answer | Comparison":
        """With all that is needed to tell whether they are as alike as is allowed. Raises UsageError."""
        if isinstance(self.old, Path) and isinstance(self.new, Path) and not self.entries:
            answer: Answer | Comparison = compare_paths(self.old, self.new)
        else:
            from orchestrator.workflows.comparing_runs import compare_operands

            answer = compare_operands(self.old, self.new, self.entries, allowed)
        if allowed is Likeness.SAME_KERNELS and isinstance(answer, Comparison):
            file = self.new if isinstance(self.new, Path) else self.old
            assert isinstance(file, Path), "two runs or entries give an Answer"
            return replace(answer, artifacts=with_kernels_counted(answer.artifacts, files_under(file)))
        return answer

    def files(self, entry: str | None) -> tuple[dict[str, Path], dict[str, Path]]:
        """Each side's files by the paths that the answer gives them, for the entry of that name in it."""
        if isinstance(self.old, Path) and isinstance(self.new, Path):
            return files_under(self.old), files_under(self.new)
        from orchestrator.workflows.comparing_runs import operand_files

        return operand_files(self.old, self.new, entry)


def _plain_path(name: str) -> Path | None:
    """What exists under the name, unless it is a run, even a damaged one. Another tool's `run.json` is plain."""
    path = Path(name)
    if not name or not path.exists():
        return None
    record = path if path.name == _RUN_FILE and path.is_file() else path / _RUN_FILE
    if not record.is_file():
        return path
    with record.open("rb") as file:
        start = b"".join(file.read(200).split())
    return None if start.startswith(b'{"format":') and b',"id":' in start else path
