"""An entry's steps as a reader needs them: who did each, what was reused and why, and which devices were held."""

from orchestrator.report.wording import duration
from orchestrator.results.record import EntryResult, Lease, StepRecord


def step_title(step: StepRecord, entry: EntryResult) -> str:
    if step.shard is None:
        return step.name
    shards = {other.shard for other in entry.steps if other.name == step.name}
    return f"{step.name}, shard {step.shard + 1} of {max(len(shards), step.shard + 1)}"


def age(step: StepRecord, entry: EntryResult) -> str:
    """Of a reused step, when the entry ran; empty for any other."""
    if not (step.reused and step.made_at):
        return ""
    return f"{duration(max((step.started_at or entry.started_at) - step.made_at, 0))} old"


def step_notes(entry: EntryResult) -> list[str]:
    """Why steps were reused or redone, in a line for each reason. A reuse that needs no explaining has none."""
    if not entry.steps:
        because = entry.rebuilt_because or ""
        return [f"built anew because {because}"] * because.endswith("changed")
    names: dict[str, list[str]] = {}
    for step in entry.steps:
        # What setup took from the network is not keyed, so its age always matters.
        old = age(step, entry) if step.name == "setup" else ""
        if step.why or old:
            verb = ("reused" if step.reused else "redone") + f" ({old})" * bool(old)
            story = verb + f": {step.why}" * bool(step.why) + f"; {step.advice}" * bool(step.advice)
            names.setdefault(story, []).append(step.name)
    return [f"{', '.join(steps)} {story}" for story, steps in names.items()]


def leases(entry: EntryResult) -> dict[str, Lease]:
    """All that were held in this run, by the title of the step."""
    if not entry.steps:
        return {"": entry.lease} if entry.lease else {}
    return {step_title(step, entry): step.lease for step in entry.steps if step.lease and not step.reused}


def hosts(entry: EntryResult) -> str:
    """Such as "built on a, tested on b, c"; empty where one host did everything."""
    built, tested = (
        sorted({step.host for step in entry.steps if step.host and step.name.startswith(kind)})
        for kind in ("build", "test")
    )
    if len({*built, *tested}) < 2:
        return ""
    return "; ".join(f"{verb} on {', '.join(names)}" for verb, names in (("built", built), ("tested", tested)) if names)
