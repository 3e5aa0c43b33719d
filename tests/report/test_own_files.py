"""A project's own files in its reports folder are never replaced or deleted."""

import pytest

from orchestrator.cli import main
from orchestrator.report.terminal import format_run
from orchestrator.results.runs import find_run
from orchestrator.workflows.cleaning_rules import Cleaning, Retention
from orchestrator.workflows.cleaning_runs import clean_reports
from orchestrator.workflows.recording import publish
from tests.report.sample_runs import add_entry, new_run

MAKERS = {
    "file": lambda path: path.write_text("<!doctype html>\n<title>History</title>"),
    "empty": lambda path: path.touch(),
    "folder": lambda path: (path.mkdir(), (path / "run.json").write_text("{}")),
    "link": lambda path: path.symlink_to("../site/coverage"),
}


def published(reports, night):
    stored = new_run(reports, night)
    add_entry(stored, "a")
    publish(stored)
    return stored


@pytest.mark.parametrize("name", ["index.html", "latest"])
@pytest.mark.parametrize("kind", MAKERS)
def test_it_is_kept_and_a_message_says_so(tmp_path, capsys, name, kind):
    reports = tmp_path / "reports"
    reports.mkdir()
    MAKERS[kind](reports / name)
    before = (reports / name).lstat()
    published(reports, 0)
    stored = published(reports, 1)
    assert f"{name}: samebuild did not write it, so it is kept" in format_run(stored)
    assert main(["report", "--reports", str(reports)]) == 0
    assert f"{name}: samebuild did not write it" in capsys.readouterr().err
    cleaning = Cleaning(Retention(max_age_seconds=0, keep_runs=1))
    clean_reports(reports, cleaning)
    assert (len(cleaning.removed), [left.name for left in cleaning.left]) == (1, [name])

    after = (reports / name).lstat()
    assert (after.st_ino, after.st_ctime_ns) == (before.st_ino, before.st_ctime_ns)
    assert find_run(reports, "latest").run.id == stored.run.id
    history = "samebuild-history.html" if name == "index.html" else "index.html"
    assert stored.run.id in (reports / history).read_text()
    assert f'href="../{history}">History' in (stored.folder / "index.html").read_text()


def test_our_own_history_is_replaced_without_a_word(tmp_path):
    published(tmp_path, 0)
    stored = published(tmp_path, 1)
    assert stored.run.id in (tmp_path / "index.html").read_text()
    assert "did not write" not in format_run(stored)


def test_with_both_names_taken_there_is_no_history(tmp_path):
    for name in ("index.html", "samebuild-history.html"):
        (tmp_path / name).write_text("mine")
    stored = published(tmp_path, 0)
    assert [path.read_text() for path in tmp_path.glob("*.html")] == ["mine", "mine"]
    assert "there is no history page" in format_run(stored)
    assert ">History<" not in (stored.folder / "index.html").read_text()
