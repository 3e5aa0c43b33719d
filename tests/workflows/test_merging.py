import itertools
import json
import shutil
from dataclasses import replace

import pytest

from orchestrator.cli import main
from orchestrator.errors import UsageError
from orchestrator.matrix.entry import Entry
from orchestrator.results.cases import Case, Outcome
from orchestrator.results.record import EntryChange, Inputs, Source, Status
from orchestrator.results.runs import point_latest, run_ids, save_run
from orchestrator.workflows.merging import find_parts, merge_runs
from tests.report.sample_runs import add_entry, new_run
from tests.support.projects import Project

PASS, FAIL = [Case("", "t", Outcome.PASSED, 0.1)], [Case("", "t", Outcome.FAILED, 0.1)]
SOURCE = Source(digest="d" * 64, commit="c" * 40)


@pytest.fixture
def part(tmp_path):
    """A host's run. Each entry is given by its fields."""

    def part(host, entries, *, night=0, reports=None, **fields):
        fields = {"source": SOURCE, "matrix": f"/home/{host}/{night}/matrix.yaml", "host": host} | fields
        stored = new_run(reports or tmp_path / "hosts" / host, night, **fields)
        for name, keys in entries.items():
            add_entry(stored, name, **{"host": host, "cases": PASS} | keys)
        save_run(stored.folder, stored.run)
        point_latest(stored.folder)
        return stored

    return part


@pytest.fixture
def reports(tmp_path):
    return tmp_path / "reports"


def planned(*names):
    return [Entry(name=name, image="host") for name in names]


def statuses(stored):
    return {entry.name: entry.status for entry in stored.run.entries}


def test_a_planned_entry_without_a_result_is_an_error_until_it_reports(part, reports):
    killed = part("two", {"b": {"status": Status.CANCELLED, "cases": []}}, finished=False)
    first = merge_runs([killed, part("one", {"a": {}, "extra": {}})], reports, planned=planned("a", "b", "c"))
    assert list(statuses(first).items()) == [("a", "passed"), ("b", "error"), ("c", "error"), ("extra", "passed")]
    assert "on two was killed" in first.entry("b").reason
    assert first.run.exit_code == 3
    assert (first.folder / "junit.xml").read_text().count("<error") == 2

    second = merge_runs([first, part("late", {"b": {}, "c": {}})], reports, planned=planned("a", "b", "c"))
    assert (second.run.exit_code, set(statuses(second).values())) == (0, {"passed"})


@pytest.mark.parametrize(
    ("kept", "other", "exit_code"),
    [
        ({"cases": FAIL}, {}, 1),
        ({"cases": FAIL}, {"status": Status.KNOWN_FAILURE, "cases": FAIL}, 1),
        ({"status": Status.ERROR}, {}, 3),
        ({"status": Status.CANCELLED, "cases": FAIL}, {}, 3),
        ({"status": Status.CANCELLED, "cases": []}, {"status": Status.BUILT, "cases": []}, 3),
        ({}, {"status": Status.BUILT, "incomplete": True, "cases": []}, 0),
        ({}, {"status": Status.SKIPPED, "cases": []}, 0),
    ],
)
def test_an_entry_reported_twice_counts_once_and_hides_no_failure(part, reports, kept, other, exit_code):
    parts = [part("kept", {"a": kept}), part("other", {"a": other}, night=1)]
    for order in itertools.permutations(parts):
        merged = merge_runs(order, reports)
        (entry,) = merged.run.entries
        assert (entry.host, merged.run.exit_code) == ("kept", exit_code)
        assert merged.cases(entry) == parts[0].cases(parts[0].run.entries[0])
        assert entry.notes == [f"also reported by other as {parts[1].run.entries[0].status}"]


def test_two_hosts_that_built_other_bytes_are_noted(part, reports):
    parts = [part(host, {"a": {"artifacts": {"lib": host.encode()}}}) for host in ("one", "two")]
    assert merge_runs(parts, reports).entry("a").notes == ["also reported by two as passed, with different artifacts"]


def test_a_killed_run_that_saw_tests_fail_is_not_hidden_by_a_pass(part, reports):
    killed = part("one", {"a": {"status": Status.CANCELLED, "cases": FAIL}}, finished=False)
    assert merge_runs([killed, part("two", {"a": {}})], reports).run.exit_code == 3


@pytest.mark.parametrize("source", [replace(SOURCE, digest="e" * 64, dirty=True), replace(SOURCE, commit="f" * 40)])
def test_different_sources_are_refused_or_flagged(part, reports, source):
    parts = [part("one", {"a": {}}), part("two", {"b": {}}, source=source)]
    with pytest.raises(UsageError, match=r"did not build the same source:\n.*one.*\n.*two"):
        merge_runs(parts, reports)
    assert not reports.exists()
    merged = merge_runs(parts, reports, mixed_sources=True)
    assert merged.run.source is None
    assert (merged.folder / "summary.md").read_text().count("not every entry has this source") == 2


def test_a_merge_is_compared_with_the_night_before_and_never_with_its_own_parts(part, reports):
    first = merge_runs([part("one", {"a": {"artifacts": {"lib": b"1"}}}, reports=reports)], reports)
    assert first.run.changes == []
    tonight = part("two", {"a": {"artifacts": {"lib": b"2"}, "cases": FAIL}}, night=1, reports=reports)
    for _ in range(2):
        (change,) = merge_runs([tonight], reports).run.changes
        assert (change.baseline_run, change.tests.broke) == (first.run.id, ["t"])
        assert change.comparison.verdict == "different"


def test_the_parts_own_comparison_and_its_requirement_carry_over(part, reports):
    changes = {name: [EntryChange(entry=name, baseline_run="b")] for name in "ab"}
    one = part("one", {"a": {}}, against="main", changes=changes["a"], exit_code=1)
    merged = merge_runs([one, part("two", {"b": {}}, against="main", changes=changes["b"])], reports)
    assert (merged.run.exit_code, merged.run.against, merged.run.changes) == (1, "main", changes["a"] + changes["b"])


@pytest.mark.parametrize("damage", ["altered", "missing", "link", "no cases"])
def test_files_that_did_not_arrive_whole_make_the_merge_incomplete(part, reports, tmp_path, damage):
    stored = part("one", {"a": {"artifacts": {"lib": b"whole"}}})
    file = stored.run.entries[0].artifacts[0].file
    (stored.folder / ("entries/a/cases.json" if damage == "no cases" else file)).unlink()
    if damage == "altered":
        (stored.folder / file).write_bytes(b"who")
    elif damage == "link":
        (tmp_path / "private").write_bytes(b"whole")
        (stored.folder / file).symlink_to(tmp_path / "private")
    merged = merge_runs([stored], reports)
    assert merged.run.exit_code == 3
    assert "missing" in merged.entry("a").notes[0]
    assert (merged.folder / file).exists() == (damage == "no cases")


def test_a_damaged_part_leaves_no_half_of_a_run(part, reports):
    stored = part("one", {"a": {}})
    (stored.folder / "entries/a/cases.json").write_text("{")
    with pytest.raises(UsageError, match="damaged"):
        merge_runs([stored], reports)
    assert run_ids(reports) == []


def test_the_merged_run_outlives_its_parts(part, reports):
    stored = part("one", {"a": {"artifacts": {"lib": b"bytes"}}})
    merged = merge_runs([stored], reports)
    shutil.rmtree(stored.folder)
    assert (merged.folder / merged.entry("a").artifacts[0].file).read_bytes() == b"bytes"
    assert merged.cases(merged.entry("a")).names == ["t"]


def test_a_folder_stands_for_the_latest_run_of_each_host_below_it(part, reports, tmp_path):
    part("one", {"a": {"cases": FAIL}})
    newest = [part("one", {"a": {}}, night=1), part("two", {"b": {}})]
    found = find_parts(reports, [str(tmp_path / "hosts"), str(newest[0].folder / "run.json")])
    assert [stored.folder for stored in found] == [stored.folder for stored in newest]


def test_the_command_expects_what_plan_shows(part, project, tmp_path, capsys, monkeypatch):
    part("one", {"a": {}})
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(project.path)

    def merge(*args):
        exit_code = main(["merge", "--json", *args])
        out, err = capsys.readouterr()
        return exit_code, [entry["name"] for entry in json.loads(out)["entries"]] if out else err

    assert merge("../hosts") == (0, ["a"])
    assert merge("../hosts", "--planned", "all")[0] == merge("../hosts", "--matrix", "typo.yaml")[0] == 2
    assert "found no run" in merge("../empty")[1]
    entries = [{"name": name, "image": "host", "build": "true"} for name in "abc"]
    project.matrix({"default": ["a", "b"], "entries": entries})
    assert merge("../hosts") == merge("../empty") == (3, ["a", "b"])
    assert merge("../hosts", "--planned", "all") == (3, ["a", "b", "c"])
    assert merge("../hosts", "--no-plan") == (0, ["a"])
    assert "no run '../typo'" in merge("../hosts", "../typo")[1]


@pytest.mark.parametrize(
    ("origins", "refs", "refused"),
    [
        (["https://x.invalid/ops"] * 2, ["master"] * 2, True),
        (["/home/one/0/ops", "/home/two/0/ops"], [None] * 2, True),
        (["https://x.invalid/ops"] * 2, ["master", "v1"], False),
    ],
)
def test_an_extra_source_must_be_at_one_commit_in_all_parts(part, reports, origins, refs, refused):
    parts = []
    for host, origin, ref in zip(["one", "two"], origins, refs, strict=True):
        extra = Source(digest="e" * 64, origin=origin, ref=ref, commit=host[0] * 40)
        parts.append(part(host, {host: {"inputs": Inputs(image="host", extra_sources={"ops": extra})}}))
    if refused:
        with pytest.raises(UsageError, match=r"extra source ops at commit ooo.*\n.*extra source ops at commit ttt"):
            merge_runs(parts, reports)
    merged = merge_runs(parts, reports, mixed_sources=refused)
    assert [bool(entry.notes) for entry in merged.run.entries] == [refused] * 2


def test_two_clones_of_one_commit_are_one_source(project, tmp_path, reports):
    project.matrix({"defaults": {"image": "host", "build": "true"}, "entries": [{"name": "a"}, {"name": "b"}]})
    project.commit()
    project.git("clone", "-q", ".", str(tmp_path / "clone"))
    (clone := Project(tmp_path / "clone")).git("checkout", "-q", "--detach")
    parts = find_parts(reports, [str(project.run("a").folder), str(clone.run("b").folder)])
    assert merge_runs(parts, reports).run.exit_code == 0
