"""Signs of our stubs where they do not belong: in an artifact, or in the error that ended a build."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.artifacts.formats.reading import LimitError
from orchestrator.results import logs
from orchestrator.results.masking import SecretFinder
from orchestrator.results.record import Artifact
from orchestrator.toolchains.workspace import HOME

_OURS = re.compile(rf"{HOME}/|/tmp/build/|__samebuild|-ffile-prefix-map|-frandom-seed|-cuid=")
# A build prints our paths in every command that it echoes, so one counts only beside a complaint.
_COMPLAINT = re.compile(r"\b(?:error|fatal)(?::| +:)|No such file|not found|[Cc]annot |[Cc]ould not |does not exist")
# setuptools and Python's subprocess name the command whatever made it fail.
_ANY_FAILURE = re.compile(r"failed with exit|returned non-zero exit")
_SAME_SEED = re.compile(r"(?:redefinition|multiple definition) of .{0,60}(?:_module_id_|__fatbinwrap_|_GLOBAL__N_)")


def may_be_our_fault(log: Path) -> bool:
    text = logs.last_text(log)
    lines = [line for line in text.splitlines() if _OURS.search(line) and not _ANY_FAILURE.search(line)]
    return bool(_SAME_SEED.search(text)) or any(map(_COMPLAINT.search, lines))


def holding_stub_paths(artifacts: Iterable[Artifact], run_folder: Path) -> Iterator[str]:
    """The paths of those that do, also inside an archive."""
    for artifact in artifacts:
        finder = SecretFinder({"a stub": f"{HOME}/"})
        with suppress(LimitError):
            finder.search(run_folder / artifact.file)
        if finder.found:
            yield artifact.path
