"""What is new since the baseline, and that every report says the same of it."""

from dataclasses import replace
from html import unescape

import pytest

from orchestrator.report.entry_view import entry_views, news_tile
from orchestrator.report.history import read_history
from orchestrator.report.history_page import trends
from orchestrator.report.terminal import format_run
from orchestrator.results.cases import Case, Outcome
from orchestrator.results.record import Counts, Evidence, Status, Suite
from orchestrator.results.runs import load_run, save_run
from tests.report.sample_runs import add_entry, finish, new_run, phase

GOOD, BAD = Case("unit", "good", Outcome.PASSED), Case("unit", "bad", Outcome.FAILED, message="off by 0.5")
PASSING, FAILING = {"cases": [GOOD]}, {"cases": [GOOD, BAD]}
UNIT = Suite(name="unit", ok=False, tests=Counts(passed=1, failed=1), reason="test:unit was killed")
CRASHING = FAILING | {"suites": [UNIT, Suite(name="smoke", ok=False, reason="test:smoke crashed")]}
CUT_SHORT = FAILING | {"suites": [replace(UNIT, problem="test:unit timed out")]}
KILLED = FAILING | {"suites": [UNIT], "phases": [phase("test:unit", ok=False, exit_code=137)]}


def stopped(name, error="k.cu:7: error: no such type"):
    failed = phase(name, ok=False, exit_code=2, first_errors=[error], first_error_line=1)
    return {"status": Status.FAILED, "evidence": Evidence.NONE, "phases": [failed], "reason": f"{name} exited with 2"}


def nights(reports, *entries):
    for number, fields in enumerate(entries):
        stored = new_run(reports, number)
        add_entry(stored, "a", **fields)
        finish(stored)
    return stored


@pytest.mark.parametrize(
    ("before", "now", "tone", "phrases"),
    [
        (FAILING, FAILING, "idle", []),
        (FAILING, {"cases": [GOOD, BAD._replace(message="off by -3e-2")]}, "idle", []),
        (FAILING, {"cases": [GOOD, BAD._replace(message="ImportError")]}, "warn", ["1 test fails differently"]),
        (FAILING, stopped("build"), "bad", ["newly broken: build exited with 2"]),
        (FAILING, CRASHING, "bad", ["newly broken: test:smoke crashed"]),
        (FAILING, CUT_SHORT, "bad", ["newly broken: test:unit timed out"]),
        (FAILING, KILLED, "bad", ["newly broken: test:unit was killed"]),
        (FAILING, FAILING | {"status": Status.ERROR, "reason": "no disk"}, "bad", ["newly broken: no disk"]),
        (PASSING, FAILING, "bad", ["1 new failure", "newly broken: passed → failed", "1 test added"]),
        (stopped("install"), stopped("build"), "bad", ["newly broken: build exited with 2"]),
        (stopped("build"), stopped("build", "k.cu:19: error: no such type"), "idle", []),
        (stopped("build", "/tmp/ccA.o: error"), stopped("build", "/tmp/ccB.o: error"), "idle", []),
        (stopped("build"), stopped("build", "ld: error"), "bad", ["broken for another reason: build exited with 2"]),
        (stopped("build"), stopped("load"), "info", ["got further: past build, but load exited with 2"]),
        (stopped("build"), FAILING, "info", ["got further: past build, but tests fail"]),
        (CRASHING, FAILING, "info", ["got further: past test:smoke, but tests fail"]),
        (stopped("build"), PASSING, "info", ["no longer broken: failed → passed"]),
        (stopped("build"), {"status": Status.BUILT}, "info", ["another result: failed → built only"]),
        (PASSING, {"status": Status.BUILT}, "warn", ["got less far: passed → built only"]),
        (
            PASSING | {"evidence": Evidence.TESTED_ON_DEVICE},
            PASSING,
            "warn",
            ["got less far: tested on device → tested on CPU"],
        ),
    ],
)
def test_every_report_tells_the_same_news(tmp_path, render, before, now, tone, phrases):
    stored = nights(tmp_path, before, now)
    [view] = entry_views(stored.run)
    tile = news_tile([view])
    assert ([news.phrase for news in view.news], tile.tone) == (phrases, tone)
    render(stored)
    page, summary, history = (stored.folder / name for name in ("index.html", "summary.md", "../index.html"))
    assert f"<strong>{tile.text}</strong>" in page.read_text()
    for text in (summary.read_text(), unescape(history.read_text()), format_run(stored)):
        assert tile.line.lower() in text.lower()
        assert all(phrase in text for phrase in phrases)


@pytest.mark.parametrize("between", [stopped("build"), {"status": Status.BUILT}])
def test_a_run_without_tests_does_not_hide_what_broke_meanwhile(tmp_path, between):
    stored = nights(tmp_path, FAILING, between, between, {"cases": [GOOD._replace(outcome=Outcome.FAILED), BAD]})
    [change] = stored.run.changes
    assert change.tests.broke == ["unit: good"]
    assert change.suite_baselines == {"unit": read_history(tmp_path).runs[0]["id"]}


def test_an_old_failure_is_not_new_after_a_run_that_only_built(tmp_path):
    stored = nights(tmp_path, FAILING, {"status": Status.BUILT}, FAILING)
    assert news_tile(entry_views(stored.run)).tone == "info"


def test_the_trend_has_a_gap_where_no_test_ran(tmp_path):
    not_affected = {"status": Status.SKIPPED, "affected": False}
    nights(tmp_path, FAILING, not_affected, FAILING, stopped("build"), FAILING, stopped("build"))
    passed, _ = trends([run["entries"]["a"] for run in read_history(tmp_path).runs])
    assert (passed.path.count("M"), passed.path.count("L"), passed.last) == (2, 1, "no results")


def test_a_record_of_the_first_release_gets_its_news_from_the_baseline_run(tmp_path, render):
    stored = nights(tmp_path, FAILING, stopped("build"))
    stored.run.changes = [replace(change, baseline_problems=None) for change in stored.run.changes]
    save_run(stored.folder, stored.run)
    assert entry_views(stored.run)[0].news == []
    render(load_run(stored.folder))
    for file in ("summary.md", "../index.html"):
        assert "newly broken: build exited with 2" in (stored.folder / file).read_text()


def test_files_that_the_build_never_opened_stand_beside_the_verdict(tmp_path, render):
    built = {"artifacts": {"lib.so": b"same"}}
    stored = nights(tmp_path, built, built)
    stored.run.against = "HEAD"
    stored.run.changes = [replace(change, unopened=["tile.txt"]) for change in stored.run.changes]
    render(stored)
    assert "the build never opened tile.txt" in (stored.folder / "index.html").read_text()
    for text in ((stored.folder / "summary.md").read_text(), format_run(stored)):
        assert "identical; the build never opened tile.txt" in text
