"""`--changed-since`. An entry is not affected only if each of its inputs is known to be as it was."""

import re
from pathlib import Path

from orchestrator.errors import UnavailableError, UsageError
from orchestrator.matrix.entry import Entry
from orchestrator.matrix.select import path_pattern
from orchestrator.plan.options import Options
from orchestrator.run.reads import fingerprint, given_files, recorded_reads
from orchestrator.sources import git
from orchestrator.sources.listing import own_output
from orchestrator.sources.snapshot import FOLDER
from orchestrator.workflows.checkout import Checkout, open_checkout

_COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def affected_entries(checkout: Checkout, since: str) -> dict[str, str]:
    """The entries that the changes since a commit may affect, by name, each with the reason."""
    matrix = checkout.matrix
    until = checkout.revision.commit if checkout.revision else None
    base = git.branch_point(git.revision(matrix.source, since), until)
    ours = own_output(base.top, [checkout.reports, matrix.folder / "reports"])
    changed = [base.top / name for name in git.changed_since(base, until) if not ours.match(name)]
    reasons = {}
    with open_checkout(matrix, checkout.reports, base.commit) as before:
        for entry in matrix.entries:
            try:
                is_new = matrix.file.resolve() in changed and not before.as_it_was(entry)
                reasons[entry.name] = (
                    ("it is new" if is_new else None)
                    or _beside_the_source(checkout, checkout.as_it_was(entry) or entry, base, changed)
                    or _in_the_source(before, checkout, entry)
                )
            except (UsageError, UnavailableError) as error:
                reasons[entry.name] = str(error)
    return {name: reason for name, reason in reasons.items() if reason}


def _beside_the_source(checkout: Checkout, entry: Entry, base: git.Revision, changed: list[Path]) -> str | None:
    folder = checkout.matrix.folder

    def is_touched(path: Path) -> bool:
        return any(file.is_relative_to(path) or path.is_relative_to(file) for file in changed)  # or its submodule

    def is_tracked(path: Path, *, wholly: bool) -> bool:
        if not path.is_relative_to(base.top):
            return False
        listing, only = ("ls-files", "-z"), f":(literal){path}"
        tracked = git.paths(base.top, *listing, "--recurse-submodules", only)
        return bool(tracked) and not (wholly and git.paths(base.top, *listing, "--others", "--directory", only))

    recipe = Checkout(checkout.matrix, checkout.reports).image(entry)
    if not isinstance(recipe, str) and (is_touched(recipe.dockerfile) or is_touched(recipe.context)):
        return "its image's recipe or context changed"
    for name, source in entry.sources.items():
        if source.git and not _COMMIT_ID.fullmatch(source.ref):
            return f"the extra source {name} may have changed, since its `ref` is no full commit id"
        if source.path and not is_tracked((folder / Path(source.path).expanduser()).resolve(), wholly=False):
            return f"the extra source {name} may have changed, since this repository does not track it"
    for volume in entry.volumes:
        path = (folder / Path(volume.source).expanduser()).resolve()
        if not is_tracked(path, wholly=True) or is_touched(path):
            return f"the volume {volume.source} may have changed"
    return None


def _in_the_source(before: Checkout, checkout: Checkout, entry: Entry) -> str | None:
    then, now = (side.resolve(entry, Options(), fetch=False) for side in (before, checkout))
    if then.entry != now.entry or then.vendor != now.vendor:
        return "its settings changed"
    old, new = given_files(then), given_files(now)
    changed = sorted({name for name, value in old.items() ^ new.items() if value != FOLDER})
    if not changed:
        return None
    claimed = path_pattern(now.entry.paths or ["**"])
    if own := next(filter(claimed.fullmatch, changed), None):
        return f"{own} changed"
    if (opened := recorded_reads(then, checkout.reports)) is None:
        return f"{changed[0]} changed, and no stored run shows that it is never read; `inputs` can withhold it"
    if fingerprint(then, opened) == fingerprint(now, opened):
        return None
    read = [name for name in changed if name in opened]
    return f"it reads {read[0]}, which changed" if read else "files were added, removed or changed in kind"
