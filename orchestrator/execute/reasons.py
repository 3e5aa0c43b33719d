"""The words for why a step was reused or redone, and for what would have spared it."""

import time
from collections.abc import Sequence

from orchestrator.execute.states import State
from orchestrator.plan.given import GIT_INDEX
from orchestrator.plan.keys import OUR_PART, Parts, counted
from orchestrator.plan.step import Step
from orchestrator.sources.snapshot import is_in_git

PARENT = "what the step before it made"
HOLDS_SECRET = "what it leaves may hold a secret or a credential, so that is never kept"
SECRET_ADVICE = "have it write none into a file, or remove that file at its end"
_SHOWN_FILES = 3
_UNWATCHED = "every file counted, as this host could not see which ones it opened; list them in `inputs.{}`"
_USES_GIT = "it uses git, so every edit and commit redoes it; set `git: false` if it needs no version"


def why_reused(step: Step, state: State, *, by_another_entry: bool) -> str:
    files = step.sources.files
    changed = [path for path, value in files.items() if state.files.get(path, value) != value and not is_in_git(path)]
    if len(changed) > 1:
        return f"it opened none of the {len(changed):,} changed files"
    if changed:
        return f"it did not open the changed file, {step.sources.shown(changed[0])}"
    return "another entry has the same inputs" if by_another_entry else "nothing that it sees has changed"


def why_redone(step: Step, parts: Parts, last: State | None) -> tuple[str, str | None]:
    """With advice. `last` is the state most like the one that was looked for."""
    if not step.reuse.read:
        return "caches are off", None
    if step.reuse.obstacle:
        return step.reuse.obstacle, step.reuse.advice
    if last is None:
        return f"the cache holds no earlier {step.name} of it", None
    names = [name for name in {**parts, **last.parts} if last.parts.get(name) != parts.get(name)]
    names = [name for name in names if name != OUR_PART] or names  # that part repeats some of the others
    files, advice = _changed_files(step, last)
    if names or files:
        return f"{_listed([*names, *files])} changed", None if names else advice
    if is_too_old(step, last):
        hours = (time.time() - last.made_at) / 3600
        return f"the last one is {hours:.1f} hours old", "raise `setup_max_age` if its packages are pinned"
    return "the last one is no longer whole in the cache", None


def is_too_old(step: Step, state: State) -> bool:
    """One from the future was made by a clock that cannot be trusted."""
    limit = step.reuse.max_age_seconds
    return limit is not None and not 0 <= time.time() - state.made_at < limit


def _changed_files(step: Step, last: State) -> tuple[list[str], str | None]:
    opened = None if last.opened is None else set(last.opened)
    then, now = counted(last.files, opened), counted(step.sources.files, opened)
    paths = sorted(path for path in then.keys() | now.keys() if then.get(path) != now.get(path))
    if not paths:
        return [], None
    files = [path for path in paths if not is_in_git(path)]
    words = [
        step.sources.shown(path) + (" (new)" if path not in then else " (removed)" if path not in now else "")
        for path in files[:_SHOWN_FILES]
    ]
    if (more := len(files) - _SHOWN_FILES) > 0:
        words.append(f"{more:,} more file{'s' * (more > 1)}")
    if any(is_in_git(path) and not path.endswith(GIT_INDEX) for path in paths):
        words.append("the commit or its tags")
    words = words or ["what `git status` says"]

    inputs = "setup" if step.name == "setup" else "build"
    if opened is None:
        return words, _UNWATCHED.format(inputs)
    if any(map(is_in_git, opened)):
        return words, _USES_GIT
    if opened.intersection(files):
        return words, None
    return words, f"names, modes and emptiness always count; leave what it does not need out of `inputs.{inputs}`"


def _listed(words: Sequence[str]) -> str:
    *others, last = words
    return f"{', '.join(others)}{' and ' * bool(others)}{last}"
