import json
import re
import subprocess
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from orchestrator.cli import main
from orchestrator.report.groups import failure_groups, skip_groups
from orchestrator.report.headline import headline
from orchestrator.report.markdown import as_code
from orchestrator.report.summary import summary_markdown
from orchestrator.report.terminal import format_run
from orchestrator.report.wording import duration
from orchestrator.report.write import write_reports
from orchestrator.results.cases import Case, Outcome, count
from orchestrator.results.junit import read_report
from orchestrator.results.record import EntryResult, Run, Status, StepRecord, Suite
from orchestrator.results.runs import StoredRun
from orchestrator.results.toolchain import ObjectCounts, Toolchain
from tests.needs import need
from tests.report.sample_runs import LIBRARY, add_entry, finish, new_run, phase, sample_nights

PASS, FAIL = Case("unit", "good", Outcome.PASSED), Case("unit", "bad", Outcome.FAILED, message="boom")


@pytest.fixture(autouse=True)
def compiled_templates_are_shared(isolated, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SAMEBUILD_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "report-cache"))


@pytest.fixture
def mixed(tmp_path):
    stored = sample_nights(tmp_path / "reports")[-1]
    write_reports(stored)
    return stored


def table(markdown):
    """The text of each cell as a renderer shows it, by entry and column."""
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)
    head, *rows = (["".join(c.itertext()) for c in row] for row in ElementTree.fromstring(f"<r>{html}</r>").iter("tr"))
    return {row[0].replace("\u2060", ""): dict(zip(head, row, strict=True)) for row in rows}


def test_the_headline(mixed):
    assert headline(mixed.run) == (
        "4 of 7 passed (57%), 2 failed, 1 built only, 1 not affected · wall 6m 42s · total 27m 04s"
        " · longest nvidia-sm_90 (6m 22s) · cache hits 1 of 7 · GPU time 5m 32s"
    )


def test_a_skipped_entry_is_no_cache_miss():
    reused = EntryResult(name="a", status=Status.PASSED, seconds=1, build_reused=True)
    skipped = EntryResult(name="b", status=Status.SKIPPED, seconds=0.2)
    assert headline(Run(id="1", entries=[reused, skipped])).endswith("cache hits 1 of 1")


def test_the_headline_never_rounds_up_to_success():
    entries = [EntryResult(name=str(n), status=Status.PASSED) for n in range(999)] + [EntryResult(name="last")]
    assert headline(Run(id="1", entries=entries)).startswith("unfinished · 999 of 1000 passed (99%), 1 no result")
    assert headline(Run(id="1", finished=True)).startswith("nothing ran")


@pytest.mark.parametrize(("seconds", "text"), [(0.04, "0.0s"), (9.96, "10s"), (59.6, "1m 00s"), (3599.9, "1h 00m")])
def test_durations_carry_over(seconds, text):
    assert duration(seconds) == text


def test_the_summary_tells_each_entrys_story(mixed):
    rows = table((mixed.folder / "summary.md").read_text())
    assert rows["hygon-gfx936"]["Bytes"] == "different: device-code"
    assert "3 new failures" in rows["hygon-gfx936"]["Notes"]
    assert "host toolchain" in rows["cpu-gcc"]["Notes"]
    assert (rows["metax-xcore1000"]["Build"], rows["metax-xcore1000"]["Tests"]) == ("build failed", "not run")
    assert rows["ascend-910b"]["Affected"] == "no"
    for name in ("nvidia-sm_120", "ascend-910b", "metax-xcore1000"):
        assert "passed" not in str(rows[name])


@given(name=st.text("a_*`|\\<>[]()!&#1;~@$海:", min_size=1))
def test_any_name_stays_text_in_the_summary(name):
    stored = StoredRun(None, Run(id="1", entries=[EntryResult(name=name, reason="two\nlines \x1b[31mred")]))
    assert table(summary_markdown(stored))[name]["Notes"] == "two lines red"


@pytest.mark.parametrize(
    ("fields", "outcomes"),
    [
        ({"cases": [PASS]}, ["passed"]),
        ({}, ["passed"]),
        ({"cases": [PASS, FAIL], "phases": [phase("test:unit", ok=False)]}, ["passed", "failed"]),
        ({"status": Status.FAILED, "phases": [phase("build", ok=False)]}, ["failed"]),
        ({"status": Status.FAILED, "cases": [PASS]}, ["passed", "failed"]),
        ({"cases": [FAIL], "suites": [Suite(name="crashed", ok=False)]}, ["failed", "failed"]),
        ({"status": Status.KNOWN_FAILURE, "cases": [FAIL]}, ["skipped", "skipped"]),
        ({"status": Status.BUILT}, ["skipped"]),
        ({"status": Status.SKIPPED, "affected": False}, ["skipped"]),
        ({"status": Status.ERROR}, ["errored"]),
        ({"status": Status.CANCELLED, "cases": [PASS]}, ["passed", "errored"]),
    ],
)
def test_the_merged_junit_shows_what_the_tests_do_not(tmp_path, fields, outcomes):
    stored = new_run(tmp_path)
    add_entry(stored, "a", **fields)
    write_reports(stored)
    cases = read_report(stored.folder / "junit.xml", suite="").cases
    assert [case.outcome for case in cases] == outcomes
    root, counts = ElementTree.parse(stored.folder / "junit.xml").getroot(), count(cases)
    totals = [int(root.get(name)) for name in ("tests", "failures", "errors", "skipped")]
    assert totals == [counts.total, counts.failed, counts.errored, counts.skipped]


def test_a_killed_run_is_not_green_anywhere(tmp_path):
    stored = new_run(tmp_path, finished=False)
    add_entry(stored, "a", cases=[PASS])
    write_reports(stored)
    assert count(read_report(stored.folder / "junit.xml", suite="").cases).errored == 1
    for name in ("summary.md", "index.html", "junit.xml"):
        assert "has not finished" in (stored.folder / name).read_text()


@settings(max_examples=25)
@given(text=st.text() | st.text('<&"]>\x00\x1b\n\ufffe'))
def test_the_merged_junit_is_well_formed_for_any_text(tmp_path_factory, text):
    stored = new_run(tmp_path_factory.mktemp("reports"))
    add_entry(stored, text, cases=[Case(text, text, Outcome.FAILED, 0, text, text)])
    write_reports(stored)
    assert len(ElementTree.parse(stored.folder / "junit.xml").findall("testsuite/testcase/failure")) == 1


@pytest.mark.parametrize("algorithm", ["md5", "sha256"])
def test_coreutils_check_the_sums(tmp_path, algorithm):
    need(f"{algorithm}sum")
    stored = new_run(tmp_path)
    entry = add_entry(stored, "海光 a", artifacts={name: name.encode() for name in ("a b.so", "c\\d", "e\nf", "库.so")})
    write_reports(stored)
    command = [f"{algorithm}sum", "--strict", "-c", f"{algorithm.upper()}SUMS"]
    assert subprocess.run(command, cwd=stored.folder, capture_output=True, check=True).stdout.count(b": OK") == 4
    (stored.folder / entry.artifacts[0].file).write_text("changed")
    assert subprocess.run(command, cwd=stored.folder, capture_output=True).returncode == 1


def test_provenance_is_written_for_finished_builds_only(mixed):
    entry = mixed.entry("hygon-gfx936")
    statement = json.loads((mixed.folder / entry.folder / "provenance.json").read_text())
    assert statement["predicateType"] == "https://slsa.dev/provenance/v1"
    assert [(s["name"], s["digest"]["sha256"]) for s in statement["subject"]] == [(LIBRARY, entry.artifacts[0].sha256)]
    source = statement["predicate"]["buildDefinition"]["resolvedDependencies"][0]
    assert source["digest"]["gitCommit"] == mixed.run.source.commit
    assert not (mixed.folder / mixed.entry("metax-xcore1000").folder / "provenance.json").exists()


def test_groups_look_past_places_and_measured_values(tmp_path):
    stored = new_run(tmp_path)
    texts = [("a.cc:1\noff by 0.5 at 0x1f", ""), ("b.cc:9\noff by 3e-2 at 0xa0", ""), ("Failed", "run\nno sm_90\n")]
    texts += [(f"assert 1 == 2\n +  where 1 = total('{kind}')", "") for kind in ("f32", "f64")]
    cases = [Case("", message, Outcome.FAILED, 0, message, output) for message, output in texts]
    cases += [Case("", str(n), Outcome.SKIPPED, 0, f"needs {n} devices") for n in (2, 8)]
    columns = {"a": stored.cases(add_entry(stored, "a", cases=cases))}
    sizes = {group.title: group.size for group in failure_groups(columns)}
    assert sizes == {"off by 0.5 at 0x1f": 2, "assert 1 == 2": 2, "no sm_90": 1}
    assert [group.title for group in skip_groups(columns)] == ["needs 2 devices", "needs 8 devices"]


def test_an_unwritable_template_cache_changes_nothing(mixed, tmp_path, monkeypatch):
    page = (mixed.folder / "index.html").read_text()
    (tmp_path / "file").touch()
    monkeypatch.setenv("SAMEBUILD_CACHE_DIR", str(tmp_path / "file"))
    write_reports(mixed)
    assert (mixed.folder / "index.html").read_text() == page


def test_the_report_command(tmp_path, capsys):
    reports = ["--reports", str(tmp_path / "reports")]
    assert main(["report", *reports]) == 2
    assert "no run" in capsys.readouterr().err
    stored = sample_nights(tmp_path / "reports", 1)[-1]
    assert main(["report", *reports]) == 0
    assert str(stored.folder / "index.html") in capsys.readouterr().out
    assert (tmp_path / "reports" / "index.html").exists()
    assert main(["report", stored.run.id, "--json", *reports]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads((stored.folder / "run.json").read_text())


def test_a_run_copied_elsewhere_leaves_its_neighbours_alone(tmp_path):
    stored = finish(new_run(tmp_path / "site"))
    (tmp_path / "site" / "index.html").write_text("mine")
    assert main(["report", str(stored.folder), "--reports", str(tmp_path / "reports")]) == 0
    assert (stored.folder / "index.html").exists()
    assert (tmp_path / "site" / "index.html").read_text() == "mine"


def test_the_terminal_and_the_summary_say_why_steps_were_reused_or_redone(tmp_path):
    stored = new_run(tmp_path)
    unread = {"reused": True, "why": "it opened none of the 3 changed files", "made_at": stored.run.started_at - 9000}
    for name in ("a", "b"):
        add_entry(stored, name, steps=[StepRecord(name=step, **unread) for step in ("setup", "build")])
    redone = [
        StepRecord(name="build", why="k.cu changed", advice="leave it out"),
        StepRecord(name="install", why="what the step before it made changed"),
        StepRecord(name="test"),
    ]
    add_entry(stored, "c", steps=redone, toolchain=Toolchain(objects=ObjectCounts(hit=11, missed=1)))
    for text in (format_run(stored), summary_markdown(stored)):
        assert "a, b: setup (2h old), build reused: it opened none of the 3 changed files\n" in text
        assert "c: build redone: k.cu changed (leave it out)\n" in text
    assert "c: compiler cache: 11 hit, 1 missed" in format_run(stored)


@pytest.mark.parametrize("text", ["@all", "#12", "!12", "%next", ":smile:", "https://example.com", "www.example.com"])
def test_the_summary_links_nothing_and_notifies_nobody(text):
    summary = summary_markdown(StoredRun(None, Run(id="1", entries=[EntryResult(name="a", reason=f"see {text}")])))
    assert text not in summary
    assert text in summary.replace("\u2060", "")


@given(text=st.text("a`<>*\\ ", min_size=1).filter(str.strip))
def test_code_in_the_summary_renders_as_written(text):
    [code] = MarkdownIt("commonmark").parseInline(as_code(text))[0].children
    assert (code.type, code.content) == ("code_inline", " ".join(text.split()))


def test_the_md5_column_covers_every_artifact(tmp_path):
    stored = new_run(tmp_path)
    for name, library in (("gcc", b"one"), ("again", b"one"), ("clang", b"two")):
        add_entry(stored, name, artifacts={"include/x.h": b"int x;", LIBRARY: library})
    gcc, again, clang = re.findall(r"(\w{12}) \(2 files\)", format_run(finish(stored)))
    assert gcc == again != clang
