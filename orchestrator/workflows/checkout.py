"""What is to be built: a matrix and its source, from the work tree or from a commit."""

import filecmp
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from orchestrator.engines.seam import Recipe
from orchestrator.errors import MatrixError, UnavailableError, UsageError
from orchestrator.folders import EXPORT_FOLDER, link_or_copy
from orchestrator.matrix.entry import Entry, ExtraSource
from orchestrator.matrix.load import Matrix, load_matrix
from orchestrator.plan.options import Options
from orchestrator.plan.resolved import ResolvedEntry
from orchestrator.results.runs import StoredRun, iter_runs
from orchestrator.scratch import scratch_folder
from orchestrator.shards.durations import last_durations
from orchestrator.sources import git
from orchestrator.sources.listing import every_file
from orchestrator.sources.snapshot import Snapshot, take_snapshot

_RUNS_FOR_DURATIONS = 20
_STORED_RUNS = (
    "????????-??????-???",
    "latest",
    "index.html",
    "samebuild-history.html",
    ".store",
    ".samebuild-*",
    ".*.partial",
)


@dataclass
class Checkout:
    """The work tree as it is, or with `revision`, a commit that was written out to `exported`."""

    matrix: Matrix
    """As it is in the work tree. It decides which entries there are."""
    reports: Path
    revision: git.Revision | None = None
    exported: Path | None = None
    _extras: dict[ExtraSource, Snapshot | UnavailableError] = field(default_factory=dict)
    _volumes: dict[str, Path | None] = field(default_factory=dict)

    def _locate(self, path: Path) -> Path:
        """Where the commit has something of the work tree. What it lacks is taken from the work tree."""
        path = path.resolve()
        if self.revision and self.exported and path.is_relative_to(self.revision.top):
            then = self.exported / path.relative_to(self.revision.top)
            return then if then.exists() else path
        return path

    @cached_property
    def _own_matrix(self) -> Matrix | None:
        """The commit's. A change of flags in the matrix must count as a change."""
        file = self._locate(self.matrix.file)
        if not self.revision or file == self.matrix.file.resolve():
            return None
        try:
            return load_matrix(file, folder=self.matrix.folder, locate=self._locate)
        except MatrixError as error:
            first = error.mistakes[0].replace(f"{self.exported}/", "")
            raise UsageError(f"the matrix of commit {self.revision.commit[:12]} has a mistake: {first}") from None

    def as_it_was(self, entry: Entry) -> Entry | None:
        """The commit's own version of an entry, if it has one."""
        return (
            next((then for then in self._own_matrix.entries if then.name == entry.name), None)
            if self._own_matrix
            else None
        )

    @cached_property
    def source(self) -> Snapshot:
        matrix = self._own_matrix or self.matrix
        if self.revision and self._locate(matrix.source) == matrix.source:
            raise UsageError(f"commit {self.revision.commit[:12]} has no folder {matrix.source}")
        return self._snapshot(matrix.source, git_metadata=matrix.git is not False)

    def _snapshot(self, folder: Path, *, git_metadata: bool, submodules: bool = True) -> Snapshot:
        found, exported = self._locate(folder), None
        if self.revision and found != folder.resolve():
            parts = folder.resolve().relative_to(self.revision.top).parts
            exported = replace(self.revision, prefix="".join(f"{part}/" for part in parts))
        return take_snapshot(
            found,
            reports=[self.reports, self.matrix.folder / "reports"],
            git_metadata=git_metadata,
            submodules=submodules,
            exported=exported,
            origin=str(folder.resolve()),
        )

    def _extra(self, name: str, source: ExtraSource) -> Snapshot:
        if source not in self._extras:
            try:
                self._extras[source] = self._fetch(name, source)
            except UnavailableError as error:
                self._extras[source] = error
        if isinstance(found := self._extras[source], UnavailableError):
            raise found
        return found

    def _fetch(self, name: str, source: ExtraSource) -> Snapshot:
        with_git = (self._own_matrix or self.matrix).git is not False
        if source.git:
            from orchestrator.sources.remote import snapshot_remote

            local = self.matrix.folder / source.git
            url = str(local.resolve()) if local.exists() else source.git
            return snapshot_remote(url, source.ref, git_metadata=with_git, submodules=source.submodules)
        folder = self.matrix.folder / Path(source.path or "").expanduser()
        if not self._locate(folder).is_dir():
            raise UnavailableError(f"the extra source {name} is not at {folder}")
        return self._snapshot(folder, git_metadata=with_git, submodules=source.submodules)

    def resolve(self, entry: Entry, options: Options, *, fetch: bool = True) -> ResolvedEntry:
        """Without `fetch`, `git` sources and volumes are left out. Raises UnavailableError for a missing source."""
        matrix = self.matrix
        if self._own_matrix and (then := self.as_it_was(entry)):
            matrix, entry = self._own_matrix, then
        entry = options.applied_to(entry)
        split = [name for name, suite in entry.test.items() if suite.shards > 1 and not options.build_only]
        return ResolvedEntry(
            entry=entry,
            vendor=matrix.vendors[entry.vendor],
            image=self.image(entry),
            source=self.source,
            extra_sources={
                name: self._extra(name, source) for name, source in entry.sources.items() if fetch or source.path
            },
            volumes=self.volumes(entry) if fetch else {},
            secrets={name: os.environ[name] for name in entry.secret_names if name in os.environ},
            matrix_file=self.matrix.file,
            options=options,
            durations={name: last_durations(self._recent_runs, entry.name, name) for name in split},
        )

    @cached_property
    def _recent_runs(self) -> list[StoredRun]:
        return list(islice(iter_runs(self.reports), _RUNS_FOR_DURATIONS))

    def volumes(self, entry: Entry) -> dict[str, Path]:
        """Where the commit has those of an entry's volumes whose tracked files are not as in the work tree."""
        for volume in entry.volumes if self.revision else ():
            if volume.source not in self._volumes:
                self._volumes[volume.source] = self._volume(self.matrix.folder / Path(volume.source).expanduser())
        return {volume.source: path for volume in entry.volumes if (path := self._volumes.get(volume.source))}

    def _volume(self, path: Path) -> Path | None:
        path = path.resolve()
        if not self.revision or not self.exported or not path.is_relative_to(self.revision.top):
            return None
        then = self.exported / path.relative_to(self.revision.top)
        if not path.is_dir():
            return then if then.exists() else None
        names, tracked = every_file(then), git.paths(path, "ls-files", "-z", "--recurse-submodules")
        if set(names) == set(tracked) and filecmp.cmpfiles(then, path, names, shallow=False)[0] == names:
            return None
        # What git does not track, such as a downloaded model, is there for every commit.
        then.mkdir(parents=True, exist_ok=True)
        for name in set(every_file(path)).difference(names, tracked):
            if (path / name).is_symlink():
                (then / name).parent.mkdir(parents=True, exist_ok=True)
                (then / name).symlink_to((path / name).readlink())
            elif (path / name).is_file():
                link_or_copy(path / name, then / name)
        return then

    def image(self, entry: Entry) -> str | Recipe:
        if isinstance(entry.image, str):
            return entry.image
        dockerfile = self.matrix.folder / entry.image.dockerfile
        context = self.matrix.folder / entry.image.context if entry.image.context else dockerfile.parent
        context, reports = self._locate(context), self.reports.resolve()
        # Runs stored inside the context would have the image built anew each time.
        stored = _STORED_RUNS if reports.is_relative_to(context) else ()
        left_out = tuple(str(reports.relative_to(context) / pattern) for pattern in stored)
        return Recipe(self._locate(dockerfile), context, entry.image.args, (*left_out, f"**/{EXPORT_FOLDER}"))


@contextmanager
def open_checkout(matrix: Matrix, reports: Path, ref: str | None = None) -> Iterator[Checkout]:
    """The work tree, or a commit of it. The user's checkout is never changed."""
    if ref is None:
        yield Checkout(matrix, reports)
        return
    revision = git.revision(matrix.source, ref)
    with scratch_folder() as folder:
        git.export(revision, folder)
        yield Checkout(matrix, reports, revision, folder)
