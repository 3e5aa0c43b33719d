"""Choosing entries by selector, and by the files that a change touched."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from orchestrator.matrix.document import suggest
from orchestrator.matrix.entry import Entry


def _labels(entry: Entry) -> list[str]:
    return [entry.name, entry.vendor, *([entry.arch] if entry.arch else []), *entry.tags]


def matching(entries: Sequence[Entry], selector: str) -> list[Entry]:
    """By name, vendor, arch or tag; failing that as a glob; failing that in any letter case.

    `=NAME` is that one entry, even where NAME is also a vendor or a tag.
    """
    if selector.startswith("="):
        return [entry for entry in entries if entry.name == selector[1:]]
    folded = selector.casefold()
    return (
        [entry for entry in entries if folded == "all" or selector in _labels(entry)]
        or [entry for entry in entries if any(fnmatchcase(label, selector) for label in _labels(entry))]
        or [entry for entry in entries if any(fnmatchcase(label.casefold(), folded) for label in _labels(entry))]
    )


def unmatched(entries: Sequence[Entry], selector: str) -> str:
    """What to say about a selector that matches nothing."""
    known = dict.fromkeys(["all", *(label for entry in entries for label in _labels(entry))])
    return f"the selector {selector!r} matches no entry{suggest(selector, known)}"


def own_selectors(entries: Sequence[Entry]) -> dict[str, str]:
    """For each entry's name, the plainest selector that chooses it alone."""
    shared = {"all", *(label for entry in entries for label in _labels(entry)[1:])}
    return {
        e.name: f"={e.name}" if e.name.casefold() == "all" or e.name in shared or e.name[0] in "=-" else e.name
        for e in entries
    }


def path_pattern(globs: Iterable[str]) -> re.Pattern[str]:
    """`*` and `?` stay within a folder, `**` crosses folders, and a folder stands for all below it."""
    meanings = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = (re.split(r"(\*\*/|\*\*|\*|\?)", glob.removeprefix("./").strip("/")) for glob in globs)
    options = ("".join(meanings.get(part) or re.escape(part) for part in glob) for glob in parts)
    return re.compile(f"({'|'.join(options)})(/.*)?", re.DOTALL)
