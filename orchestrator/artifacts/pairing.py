"""Pair the files of two sides whose names differ only by a version."""

import re
from collections import Counter
from collections.abc import Set

_VERSION = re.compile(r"(?<=-)\d[\w.+!]*(?=-[^/]*\.whl$)|(?<=[-.])\d+")


def former_names(old: Set[str], new: Set[str]) -> dict[str, str]:
    """For each name that only the new side has, the one name that only the old has and that can be the same file."""
    gone, come = _by_versionless(old - new), _by_versionless(new - old)
    return {come[key]: gone[key] for key in come.keys() & gone.keys()}


def _by_versionless(paths: Set[str]) -> dict[str, str]:
    """Without the paths that only a version tells apart."""
    keys = {path: _VERSION.sub("*", path) for path in paths}
    counts = Counter(keys.values())
    return {key: path for path, key in keys.items() if counts[key] == 1}
