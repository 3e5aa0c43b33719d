import shutil

from orchestrator.report import history
from orchestrator.report.history import read_history
from orchestrator.report.history_page import artifact_changes, unstable_tests
from orchestrator.report.terminal import format_run
from orchestrator.results.cases import Case, Outcome
from orchestrator.results.record import Inputs, Repetition, Status
from orchestrator.results.runs import save_run
from tests.report.sample_runs import add_entry, finish, new_run, phase


def night(reports, number, **fields):
    stored = new_run(reports, number)
    add_entry(stored, "a", **fields)
    return finish(stored)


def test_an_artifact_changes_on_the_night_that_a_whole_build_made_other_bytes(tmp_path):
    night(tmp_path, 0, artifacts={"lib.so": b"1"})
    night(tmp_path, 1, artifacts={"lib.so": b"half"}, status=Status.FAILED, phases=[phase("build", ok=False)])
    night(tmp_path, 2, artifacts={"lib.so": b"1"})
    changed = night(tmp_path, 3, artifacts={"lib.so": b"2"})
    night(tmp_path, 4, artifacts={"lib.so": b"2"})
    [change] = artifact_changes(read_history(tmp_path).runs)
    assert (change.run["id"], change.path, change.verdict) == (changed.run.id, "lib.so", "different")


def test_one_change_among_many_artifacts_is_named(tmp_path):
    headers = {f"include/{number}.h": b"" for number in range(history.KEPT_ARTIFACTS)}
    for number, content in enumerate((b"1", b"2", b"2")):
        night(tmp_path, number, artifacts=headers | {"lib.so": content})
    assert [change.path for change in artifact_changes(read_history(tmp_path).runs)] == ["lib.so"]


def test_a_break_and_its_fix_are_not_instability(tmp_path):
    stories = {"mended": "pfppp", "wobbly": "pfpfp", "luck": "ppppf"}
    for number, source in enumerate("12344"):
        cases = [Case("", name, Outcome.PASSED if s[number] == "p" else Outcome.FAILED) for name, s in stories.items()]
        repetitions = [Repetition(test="repeated", failures=3, rounds=8), Repetition(test="bad", failures=8, rounds=8)]
        night(tmp_path, number, cases=cases, inputs=Inputs(image="sdk", source=source), repetitions=repetitions)
    assert {test.test: test.why for test in unstable_tests(read_history(tmp_path).runs)} == {
        "wobbly": "flipped between pass and fail 4 times",
        "luck": "flipped with the same source, image and toolchain",
        "repeated": "failed 3 of 8 rounds",
    }


def test_only_the_newest_runs_that_were_asked_for_are_shown(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "SHOWN_RUNS", 2)
    asked = [night(tmp_path, number).run.id for number in range(3)]
    finish(new_run(tmp_path, 3, purpose="bisect"))
    (new_run(tmp_path, 4).folder / "run.json").write_text("{")
    new_run(tmp_path, 5)
    assert [shown["id"] for shown in read_history(tmp_path).runs] == asked[1:]


def test_a_damaged_run_is_named_and_passed_over(tmp_path, render):
    old = night(tmp_path, 0)
    old.run.started_at = 1e300
    save_run(old.folder, old.run)
    new = night(tmp_path, 1)
    render(new)
    for text in ((tmp_path / "index.html").read_text(), format_run(new)):
        assert text.count(f"is passed over: {old.run.id}/run.json is damaged: started_at") == 1
    assert [shown["id"] for shown in read_history(tmp_path).runs] == [new.run.id]


def test_the_cache_never_changes_the_history(tmp_path):
    first, second = night(tmp_path, 0), night(tmp_path, 1)
    fresh = read_history(tmp_path).runs
    assert read_history(tmp_path).runs == fresh
    cache = tmp_path / history.CACHE_FILE
    cache.write_text(cache.read_text().replace("PASSED", "FAILED"))
    assert read_history(tmp_path).runs == fresh
    second.run.entries[0].status = Status.FAILED
    save_run(second.folder, second.run)
    shutil.rmtree(first.folder)
    assert [shown["entries"]["a"]["status"] for shown in read_history(tmp_path).runs] == ["FAILED"]
