"""The answers of `compare`, `verify` and `bisect` as text for a terminal."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from orchestrator.artifacts.verdicts import Verdict
from orchestrator.report.comparison_text import artifact_lines, lead_lines, printable
from orchestrator.report.terminal import format_differences, format_test_changes, short_path
from orchestrator.report.wording import counted
from orchestrator.results.answers import (
    INCOMPLETE,
    Answer,
    Bisection,
    BisectionStep,
    EntryAnswer,
    Fault,
    Mark,
    Point,
    Side,
    Watched,
)
from orchestrator.results.record import Status

_SHOWN_CANDIDATES = 20
_WORDS: dict[str | None, str] = {None: "left out", INCOMPLETE: "not compared"}


def format_answer(answer: Answer) -> str:
    """Each entry, then the verdict on the last line."""
    counts = Counter(each.verdict for each in answer.entries)
    tally = [f"{counts[key]} {_WORDS.get(key, key)}" for key in (*Verdict, INCOMPLETE, None) if counts[key]]
    lead = lead_lines({each.entry: each.artifacts for each in answer.entries})
    blocks = ["\n".join(lines) for lines in (lead, *(list(_entry(each)) for each in answer.entries)) if lines]
    shared = [each for each in answer.entries if each.old and each.new]
    if any(not each.builds and each.verdict and not (each.old and each.new) for each in answer.entries):
        blocks.append(
            "The runs hold different entries. --entry GLOB compares only some."
            if shared
            else "The runs share no entry. Name one of each as RUN:ENTRY."
        )
    entries = counted(len(answer.entries), "entry", "entries")
    return "\n\n".join([*blocks, f"verdict: {answer.verdict} ({entries}{': ' * bool(tally)}{', '.join(tally)})"])


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {printable(line)}" for line in lines)


def _entry(answer: EntryAnswer) -> Iterator[str]:
    word = _WORDS.get(answer.verdict, answer.verdict)
    yield click.style(printable(f"{answer.entry}: {word}"), bold=True) + printable(
        f" ({answer.reason})" if answer.reason else ""
    )
    if answer.verdict is None:
        return
    labels = ("first", "second") if answer.builds else ("old", "new")
    for label, side in zip(labels, (answer.old, answer.new), strict=True):
        yield from _indented(_side(label, side) if side else [])
    if answer.old and answer.new:
        yield from _indented(artifact_lines(answer.artifacts))
    yield from _indented(format_differences(answer.differences))
    yield from _indented(format_test_changes(answer.tests))
    for each in answer.varied:
        effect = f"varied {each.name}: {each.old} -> {each.new}"
        yield from _indented([effect if each.old != each.new else f"not varied: the entry fixes its own {each.name}"])
    for fault in answer.faults:
        yield from _indented(_fault(fault, answer.entry))


def _side(label: str, side: Side) -> Iterator[str]:
    facts = [f"run {side.run}" + f" on {side.host}" * bool(side.host)]
    facts += [side.status] * (side.status not in (Status.PASSED, Status.BUILT))
    facts += ["build reused from the cache"] * side.build_reused
    yield f"{label}: {', '.join(facts)}"
    if side.log:
        yield f"    log: {short_path(Path(side.log))}"


def _fault(fault: Fault, entry: str) -> Iterator[str]:
    opening = f"at fault: {fault.variation}" if fault.variation else "differs with nothing varied"
    if fault.failure:
        yield f"{opening}: {fault.failure}"
        return
    causes = f" ({', '.join(fault.causes)})" if fault.causes else ""
    yield f"{opening}{', for' if fault.variation else ':'} {', '.join(fault.artifacts)}{causes}"
    yield f"    fix: {fault.fix}"
    yield f"    to see only this: samebuild compare {shlex.join([*fault.runs, '--entry', entry])}"


def _named(point: Point) -> str:
    return printable(point.name if point.subject is None else f"{point.name[:12]} {point.subject}")


def format_step(step: BisectionStep) -> str:
    host = f" [{'again, ' * step.again}on {step.build.host}]" if step.build and step.build.host else ""
    return f"{step.mark:<7} {_named(step.point)}" + printable(host + (f": {step.reason}" if step.reason else ""))


def format_bisection(found: Bisection) -> str:
    """The steps, what changed, and the answer last."""
    artifacts = found.comparison.artifacts if found.comparison else []
    changes = [
        *lead_lines({"": artifacts}),
        *artifact_lines(artifacts),
        *format_differences(found.differences),
        *format_test_changes(found.tests),
    ]
    blocks = [list(map(format_step, found.steps)), changes, list(_conclusion(found))]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _conclusion(found: Bisection) -> Iterator[str]:
    if not found.last_good:
        yield printable(f"no answer: {found.reason}")
        return
    kind = "image" if found.last_good.subject is None else "commit"
    change = "a new test failure" if found.watched is Watched.TESTS else f"other {found.watched.replace('-', ' ')}"
    yield f"last good {kind}: {_named(found.last_good)}"
    if found.first:
        yield click.style(f"first {kind} with {change}: {_named(found.first)}", bold=True)
    else:
        count = len(found.candidates)
        yield f"the first {kind} with {change} is one of these {count}, of which only the last could be judged:"
        yield from [f"  and {count - _SHOWN_CANDIDATES} earlier ones"] * (count > _SHOWN_CANDIDATES)
        yield from (f"  {_named(point)}" for point in found.candidates[-_SHOWN_CANDIDATES:])
    yield from (f"merged by: {_named(point)}" for point in reversed(found.merged_by))
    if found.first and (skips := sum(step.mark is Mark.SKIPPED for step in found.steps)):
        yield f"{counted(skips, kind)} skipped on the way, which does not affect the answer"
