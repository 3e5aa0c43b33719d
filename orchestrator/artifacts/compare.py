"""Compare files, folders and sets of artifacts. The parsers are imported only once bytes differ."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from orchestrator.artifacts.digest import CHUNK_BYTES
from orchestrator.artifacts.origins import BuildOrigin
from orchestrator.artifacts.pairing import former_names
from orchestrator.artifacts.verdicts import ArtifactComparison, Cause, Comparison, Verdict, worst
from orchestrator.errors import UsageError

_File = TypeVar("_File")
_Origins = tuple[BuildOrigin, BuildOrigin] | None


@dataclass(frozen=True)
class Known:
    """An artifact, with its hash if a run recorded one. The file may have been pruned since."""

    file: Path
    sha256: str | None = None


def compare_files(old: Path, new: Path, *, path: str, origins: _Origins = None) -> ArtifactComparison:
    """Say whether two files are the same, and if not, why. `path` labels the result.

    A damaged, unknown or oversized file still gets the verdict of its bytes. Raises OSError if one cannot be read.
    """
    if _same_bytes(old, new):
        return _identical(path)
    from orchestrator.artifacts.explain.files import explain_files

    return explain_files(old, new, path=path, origins=origins)


def compare_sets(old: Mapping[str, Known], new: Mapping[str, Known], origins: _Origins = None) -> Comparison:
    """Pair artifacts by key, then by key apart from a version in it. Raises UsageError if both are empty.

    Equal known hashes cost no look at the files, and a library's links cost no second one.
    """
    explained: dict[tuple[str, str], ArtifactComparison] = {}

    def compare(before: Known | None, after: Known | None, path: str) -> ArtifactComparison:
        if not (before and after and before.sha256 and after.sha256):
            return _compare_known(before, after, path, origins)
        if (hashes := (before.sha256, after.sha256)) not in explained:
            explained[hashes] = _compare_known(before, after, path, origins)
        return replace(explained[hashes], path=path)

    return _compare_paired(old, new, compare)


def compare_paths(old: Path, new: Path) -> Comparison:
    """Compare two files or two folders. Inside a folder, a link is compared by its target's name, not followed."""
    for path in (old, new):
        if not path.exists():
            raise UsageError(f"{path} does not exist")
    if old.is_file() and new.is_file():
        return _summarize([compare_files(old, new, path=_printable(new.name))])
    if not (old.is_dir() and new.is_dir()):
        raise UsageError(f"cannot compare {old} with {new}: give two regular files or two folders")
    return _compare_paired(files_under(old), files_under(new), _compare_listed)


def with_kernels_counted(
    artifacts: Iterable[ArtifactComparison], files: Mapping[str, Path]
) -> list[ArtifactComparison]:
    """Open identical artifacts, which a comparison does not, until one is known to have kernels. `files` is by path."""
    from orchestrator.artifacts.explain.files import holds_kernels

    counted = list(artifacts)
    for index, each in enumerate(counted):
        file = files.get(each.path)
        if each.same_bytes and file and file.is_file() and not any(other.has_kernels for other in counted):
            counted[index] = replace(each, has_kernels=holds_kernels(file))
    return counted


def files_under(root: Path) -> dict[str, Path]:
    """A folder's files and links, or the one file, by the paths that a comparison gives them."""
    if not root.is_dir():
        return {_printable(root.name): root}
    files = {}
    folders = [root]
    while folders:
        for path in folders.pop().iterdir():
            if path.is_dir() and not path.is_symlink():
                folders.append(path)
            else:
                files[_printable(path.relative_to(root).as_posix())] = path
    return files


def _compare_paired(
    old: Mapping[str, _File],
    new: Mapping[str, _File],
    compare: Callable[[_File | None, _File | None, str], ArtifactComparison],
) -> Comparison:
    former = former_names(old.keys(), new.keys())
    artifacts = []
    for path in sorted({*old, *new} - set(former.values())):
        artifact = compare(old.get(former.get(path, path)), new.get(path), path)
        if path in former:
            renamed = Cause(cause="content", where="name", detail=f"it was {former[path]}")
            artifact = replace(artifact, verdict=Verdict.DIFFERENT, causes=[*artifact.causes, renamed])
        artifacts.append(artifact)
    return _summarize(artifacts)


def _summarize(artifacts: list[ArtifactComparison]) -> Comparison:
    if not artifacts:
        raise UsageError("there is nothing to compare: neither side has an artifact")
    return Comparison(verdict=worst(artifact.verdict for artifact in artifacts), artifacts=artifacts)


def _compare_known(old: Known | None, new: Known | None, path: str, origins: _Origins) -> ArtifactComparison:
    if old is None or new is None:
        return _one_sided(old.file if old else None, new.file if new else None, path)
    if old.sha256 and old.sha256 == new.sha256:
        return _identical(path)
    if gone := [side for side, known in (("old", old), ("new", new)) if not known.file.is_file()]:
        hashes = "the hashes differ" if old.sha256 and new.sha256 else "a hash is not known"
        detail = f"{hashes}, and the {' and the '.join(gone)} file is no longer kept"
        return _different(path, "unexplained", detail, fix="Build it again to learn why.", is_unread=True)
    return compare_files(old.file, new.file, path=path, origins=origins)


def _compare_listed(old: Path | None, new: Path | None, path: str) -> ArtifactComparison:
    if old is None or new is None:
        return _one_sided(old, new, path)
    old_kind, new_kind = _kind(old), _kind(new)
    if old_kind != new_kind:
        return _different(path, "content", f"{old_kind} -> {new_kind}", is_unread="a file" in (old_kind, new_kind))
    return compare_files(old, new, path=path) if old_kind == "a file" else _identical(path)


def _kind(path: Path) -> str:
    if path.is_symlink():
        return f"a link to {str(path.readlink())!r}"
    if path.is_file():
        return "a file"
    raise UsageError(f"{path} is a pipe, socket or device, which cannot be compared; move it out of the folder")


def _printable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _same_bytes(old: Path, new: Path) -> bool:
    # Not filecmp, which remembers an answer for as long as size and mtime stay the same, and builds pin mtimes.
    if old.stat().st_size != new.stat().st_size:
        return False
    with old.open("rb") as old_file, new.open("rb") as new_file:
        while (chunk := old_file.read(CHUNK_BYTES)) == new_file.read(CHUNK_BYTES):
            if not chunk:
                return True
    return False


def _identical(path: str) -> ArtifactComparison:
    return ArtifactComparison(path=path, verdict=Verdict.IDENTICAL, same_bytes=True, same_host_code=True)


def _one_sided(old: Path | None, new: Path | None, path: str) -> ArtifactComparison:
    """The file is read for its kernels, which may only have moved to another."""
    from orchestrator.artifacts.explain.files import explain_files

    file = old or new
    assert file, "one side has it"
    detail = f"only the {'old' if old else 'new'} side has it"
    found = _different(path, "removed" if old else "added", detail, is_unread=not file.is_symlink())
    if file.is_symlink() or not file.is_file():
        return found
    return replace(explain_files(old, new, path=path), causes=found.causes, changed_members=[])


def _different(path: str, cause: str, detail: str, *, fix: str | None = None, is_unread: bool) -> ArtifactComparison:
    causes = [Cause(cause=cause, where="file", detail=detail, fix=fix)]
    return ArtifactComparison(path=path, verdict=Verdict.DIFFERENT, causes=causes, has_unread_code=is_unread)
