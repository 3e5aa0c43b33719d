"""An entry's steps as a reader needs them: who did each, what was reused and why, and which devices were held."""

from orchestrator.report.wording import listed
from orchestrator.results.record import EntryResult, Lease, StepRecord


def shown_steps(entry: EntryResult) -> list[StepRecord]:
    """The step that only saves the source runs nothing of the user's, so it matters only if it failed."""
    return [step for step in entry.steps if step.name != "source" or not step.ok]


def step_title(step: StepRecord) -> str:
    """One step may run several suites, or both `install` and `load`. Shards count from 0, as in `MATRIX_SHARD`."""
    names = dict.fromkeys([step.name, *(name for name in step.phases if name.startswith(("test", "load")))])
    return listed(list(names)) + f", shard {step.shard}" * (step.shard is not None)


def age_seconds(step: StepRecord, entry: EntryResult) -> float | None:
    """Of a reused step, when the entry ran."""
    return max((step.started_at or entry.started_at) - step.made_at, 0) if step.reused and step.made_at else None


def step_story(entry: EntryResult) -> str:
    """Why its steps were reused or redone, and what would spare them, in one line."""
    if not entry.steps:
        because = entry.rebuilt_because or ""
        return f"built anew because {because}" * because.endswith("changed")
    names: dict[str, list[str]] = {}
    follows_a_redone_step = False
    for step in shown_steps(entry):
        # After one step was redone the next must be too. That needs no telling, unless it has a remedy of its own.
        if step.why and (step.reused or step.advice or not follows_a_redone_step):
            story = f"{'reused' if step.reused else 'redone'}: {step.why}" + f" ({step.advice})" * bool(step.advice)
            names.setdefault(story, []).append(step.name + _hours_old(step, entry))
        follows_a_redone_step = not step.reused
    return "; ".join(f"{', '.join(steps)} {story}" for story, steps in names.items())


def _hours_old(step: StepRecord, entry: EntryResult) -> str:
    """What setup took from the network is not keyed, so its age matters. Whole hours let entries share a line."""
    age = age_seconds(step, entry)
    if age is None or step.name != "setup":
        return ""
    return f" ({age // 3600:.0f}h old)" if age >= 3600 else " (under 1h old)"


def compiled(entry: EntryResult) -> str:
    """What the compiler cache did in this run; empty if nothing was compiled."""
    objects = entry.toolchain and entry.toolchain.objects
    reused = entry.build_reused or any(step.name == "build" and step.reused for step in entry.steps)
    return f"compiler cache: {objects}" if objects and not reused else ""


def leases(entry: EntryResult) -> dict[str, Lease]:
    """All that were held in this run, by the title of the step."""
    if not entry.steps:
        return {"": entry.lease} if entry.lease else {}
    return {step_title(step): step.lease for step in entry.steps if step.lease and not step.reused}


def hosts(entry: EntryResult) -> str:
    """Such as "built on a, tested on b, c"; empty where one host did everything."""
    built, tested = (
        sorted({step.host for step in entry.steps if step.host and step.name.startswith(kind)})
        for kind in ("build", "test")
    )
    if len({*built, *tested}) < 2:
        return ""
    return "; ".join(f"{verb} on {', '.join(names)}" for verb, names in (("built", built), ("tested", tested)) if names)
