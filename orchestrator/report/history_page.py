"""`reports/index.html`: platforms by night, their trends, unstable tests and when each artifact changed."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from orchestrator.report.history import Night, Showing
from orchestrator.report.rendering import render
from orchestrator.report.wording import ShownStatus, duration, moment

FLIPS_OF_AN_UNSTABLE_TEST = 3
"""Two are a break and its fix."""
LISTED_ROWS = 200
_TREND_WIDTH, _TREND_HEIGHT = 72, 18


class ArtifactChange(NamedTuple):
    night: Night
    platform: str
    path: str
    verdict: str | None
    """None if that run was not compared with the one in which the artifact was last seen."""
    causes: list[str]
    input_changes: list[str]


class UnstableTest(NamedTuple):
    test: str
    platform: str
    why: str
    night: Night


class Trend(NamedTuple):
    points: str
    """For an SVG polyline."""
    last: str


def history_page(nights: list[Night]) -> str:
    """`nights` is oldest first."""
    names = list(dict.fromkeys(name for night in reversed(nights) for name in night["entries"]))
    changes = list(artifact_changes(nights))
    days = groupby(nights, key=lambda night: moment(night["started_at"], "%Y-%m-%d"))
    return render(
        "history.html",
        script="history.js",
        nights=nights,
        days=[(day, len(list(runs))) for day, runs in days],
        trends={name: _trends([n["entries"][name] for n in nights if name in n["entries"]]) for name in names},
        changed={(change.night["id"], change.platform) for change in changes},
        artifact_changes=changes[::-1],
        unstable=unstable_tests(nights),
        states={state.name: state for state in ShownStatus},
        listed_rows=LISTED_ROWS,
    )


def artifact_changes(nights: list[Night]) -> Iterator[ArtifactChange]:
    """Each artifact whose sha256 is not that of its platform's last finished build, oldest first."""
    last_built: dict[tuple[str, str], Night] = {}
    for night in nights:
        for name, showing in night["entries"].items():
            if not showing["artifacts"]:
                continue
            earlier = last_built.get((night["matrix"], name), night)
            last_built[night["matrix"], name] = night
            moved = earlier["entries"][name]["artifacts"].items() ^ showing["artifacts"].items()
            if moved and showing["verdicts"] and showing["baseline"] == earlier["id"]:
                for path, (verdict, *causes) in showing["verdicts"].items():
                    yield ArtifactChange(night, name, path, verdict, causes, showing["input_changes"])
            else:
                for path in sorted({path for path, _ in moved}):
                    yield ArtifactChange(night, name, path, None, [], [])


def unstable_tests(nights: list[Night]) -> list[UnstableTest]:
    """The most recently seen first."""
    flips: Counter[tuple[str, str]] = Counter()
    found: dict[tuple[str, str], UnstableTest] = {}
    for night in nights:
        for name, showing in night["entries"].items():
            reasons = {}
            for test in showing["flipped"]:
                flips[name, test] += 1
                if flips[name, test] >= FLIPS_OF_AN_UNSTABLE_TEST:
                    reasons[test] = f"flipped between pass and fail {flips[name, test]} times"
                elif showing["same_inputs"]:
                    reasons[test] = "flipped with the same source, image and toolchain"
            for test, why in (reasons | showing["unstable"]).items():
                found[name, test] = UnstableTest(test, name, why, night)
    return sorted(found.values(), key=lambda test: test.night["id"], reverse=True)


def _trends(showings: list[Showing]) -> list[Trend | None]:
    """Of the tests that passed, and of the time taken."""
    passed = [showing["tests_passed"] for showing in showings if showing["tests"]]
    seconds = [showing["seconds"] for showing in showings if showing["seconds"]]
    return [
        Trend(_points(passed), f"{passed[-1]:,}") if passed else None,
        Trend(_points(seconds), duration(seconds[-1])) if seconds else None,
    ]


def _points(values: list[int] | list[float]) -> str:
    low, high = min(values), max(values)
    # The least span keeps noise of a percent or two from looking like a cliff.
    span, middle = max(high - low, high / 10) or 1, (high + low) / 2
    step = _TREND_WIDTH / max(len(values) - 1, 1)
    return " ".join(f"{n * step:.1f},{_TREND_HEIGHT * (0.5 - (v - middle) / span):.1f}" for n, v in enumerate(values))
