"""The source files that a step is given, by their paths in its container."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

from orchestrator.folders import key_of
from orchestrator.matrix.select import path_pattern
from orchestrator.sources.snapshot import FOLDER, Snapshot, is_in_git

SOURCES_PATH = "/matrix/sources"
EVERYTHING = ("**",)
_EXTRA = "$MATRIX_SOURCES/"
GIT_INDEX = "/.git/index"
FITTED = "+"
"""After the sha256 of a git index, with the globs: it is to be told which files they leave out."""

Files = Mapping[str, str]
"""As `Snapshot.files`, but by absolute path and with every folder."""

# Most entries and steps are given the same files. This must not keep a snapshot, and so its item, in use.
_known: WeakKeyDictionary[Snapshot, dict[object, Files]] = WeakKeyDictionary()


@dataclass(frozen=True)
class GivenSources:
    main: Snapshot
    extras: tuple[tuple[str, Snapshot], ...]
    source_path: str
    globs: tuple[str, ...] = EVERYTHING

    @cached_property
    def roots(self) -> dict[str, Snapshot]:
        return {self.source_path: self.main, **{f"{SOURCES_PATH}/{name}": each for name, each in self.extras}}

    @property
    def files(self) -> Files:
        known, choice = _known.setdefault(self.main, {}), (self.extras, self.source_path, self.globs)
        if choice not in known:
            known[choice] = _files(self)
        return known[choice]

    def snapshot_of(self, path: str) -> Snapshot:
        return next(snapshot for root, snapshot in self.roots.items() if path.startswith(f"{root}/"))

    def shown(self, path: str) -> str:
        """As the user would write it."""
        return path.removeprefix(f"{self.source_path}/").replace(f"{SOURCES_PATH}/", _EXTRA, 1)


def _files(sources: GivenSources) -> Files:
    files: dict[str, str] = {}
    globs = [glob.replace("${MATRIX_SOURCES}/", _EXTRA) for glob in sources.globs]
    for root, snapshot in sources.roots.items():
        is_main = root == sources.source_path
        own = [glob for glob in globs if glob.removeprefix("!").startswith(_EXTRA) != is_main]
        names = _chosen(snapshot, own, prefix="" if is_main else sources.shown(f"{root}/"), whole=not is_main)
        files[root] = FOLDER
        for name in names:
            files[path := f"{root}/{name}"] = snapshot.files[name]
            while (path := path.rpartition("/")[0]) not in files:
                files[path] = FOLDER
    if sources.globs != EVERYTHING:
        files |= {
            path: value + FITTED + key_of(globs)[:16] for path, value in files.items() if path.endswith(GIT_INDEX)
        }
    return files


def _chosen(snapshot: Snapshot, globs: Sequence[str], *, prefix: str, whole: bool) -> list[str]:
    """The last glob that matches a file decides.

    Without one, a file is given if `whole`, or if the globs begin by excluding. So is `.git`, since a build that lacks
    it would quietly take another version.
    """
    if tuple(globs) == EVERYTHING or (whole and not globs):
        return list(snapshot.files)
    globs = ["**" if glob.rstrip("/") == "." else glob for glob in globs]
    rules = [(path_pattern([glob.removeprefix("!")]), not glob.startswith("!")) for glob in reversed(globs)]
    whole = whole or bool(globs and globs[0].startswith("!"))

    def is_given(name: str) -> bool:
        if in_git := is_in_git(name):  # whole or not at all
            name = f"/{name}".partition("/.git/")[0][1:] + "/.git"
        path = prefix + name.removeprefix("/")
        return next((given for pattern, given in rules if pattern.fullmatch(path)), whole or in_git)

    return list(filter(is_given, snapshot.files))
