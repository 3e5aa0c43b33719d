"""What an entry was built from, in terms that are the same in every checkout of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from orchestrator.engines.seam import Recipe
from orchestrator.plan.keys import LEASING_SETTINGS, digest
from orchestrator.plan.resolved import ResolvedEntry
from orchestrator.sources.snapshot import is_in_git

_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class Origin:
    settings: dict[str, str]
    """A digest of each, without credentials, by the words that name it in a message."""
    files: dict[str, str]
    """Of all its sources, but for `.git`, which differs with the depth of a clone."""
    commits: dict[str, str | None]


def origin_of(resolved: ResolvedEntry) -> Origin:
    settings: dict[str, object] = {f"`{key}`": value for key, value in resolved.entry}
    settings["the vendor's settings"] = {key: value for key, value in resolved.vendor if key not in LEASING_SETTINGS}
    settings["the pinned settings"] = resolved.options.pins
    if isinstance(recipe := resolved.image, Recipe):
        settings["the Dockerfile"] = recipe.dockerfile.read_text(encoding="utf-8-sig", errors="replace")
    sources = {
        "": resolved.source,
        **{f"$MATRIX_SOURCES/{name}/": each for name, each in resolved.extra_sources.items()},
    }
    return Origin(
        settings={words: digest(value) for words, value in settings.items()},
        files={
            prefix + name: value
            for prefix, snapshot in sources.items()
            for name, value in snapshot.files.items()
            if not is_in_git(name)
        },
        commits={prefix: each.record.commit if each.record.git_metadata else None for prefix, each in sources.items()},
    )


def differences(built: Origin, here: Origin, *, apart_from: tuple[str, ...]) -> Iterator[str]:
    """In words. `apart_from` names the entry's keys that do not count."""
    ignored = {f"`{key}`" for key in apart_from}
    if settings := [words for words in _differing(built.settings, here.settings) if words not in ignored]:
        yield f"another matrix ({_listed(settings)})"
    if files := _differing(built.files, here.files):
        where = [" only here" * (name not in built.files) + " only there" * (name not in here.files) for name in files]
        yield f"another source ({_listed([name + place for name, place in zip(files, where, strict=True)])})"
    for prefix, commit in built.commits.items():
        if commit and (ours := here.commits.get(prefix)) and ours != commit:
            yield f"commit {commit[:12]}{f' of {prefix}' * bool(prefix)}, not {ours[:12]}"


def _differing(one: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    return sorted({name for name, _ in one.items() ^ other.items()})


def _listed(words: list[str]) -> str:
    return ", ".join(words[:_SHOWN]) + f" and {len(words) - _SHOWN:,} more" * (len(words) > _SHOWN)
