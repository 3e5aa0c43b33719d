"""`--against` with a stored baseline, and the options after which a run is none."""

import json
from pathlib import Path

import pytest

from orchestrator.matrix.load import load_matrix
from orchestrator.plan.options import Options
from orchestrator.workflows.running import run_matrix
from tests.devices.stand_in import custom_card
from tests.support.reports import junit

LIB = {"name": "lib", "image": "host", "build": "cp word out", "artifacts": ["out"], "test": {"a": "sh check"}}


class PullRequest:
    """The commit passes its test, and the work tree fails it."""

    def __init__(self, project, top=None, **settings):
        self.project, self.reports = project, project.path / "reports"
        project.matrix({"entries": [LIB | settings], **(top or {})})
        project.write({"word": "old", "check": junit(sum="pass")})
        project.commit()
        project.write({"word": "new", "check": junit(sum="fail")})

    def push(self, **options):
        """The id of the baseline that it was compared with."""
        self.said = []
        matrix = load_matrix(self.project.path / "matrix.yaml")
        self.stored = run_matrix(
            matrix, against="HEAD", reports=self.reports, options=Options(**options), announce=self.said.append
        )
        (change,) = self.stored.run.changes
        assert (change.comparison.verdict, change.tests.broke) == ("different", ["a: sum"])
        return change.baseline_run


def test_the_commit_is_tested_once_even_with_the_reports_moved_and_an_empty_cache(project, tmp_path, monkeypatch):
    request = PullRequest(project)
    first = request.push()
    request.reports = request.reports.rename(tmp_path / "restored")
    monkeypatch.setenv("SAMEBUILD_CACHE_DIR", str(tmp_path / "empty"))

    assert request.push() == first

    note = f"the baseline was not tested again: run {first} had the same inputs and built the same bytes"
    assert (f"lib: {note}" in request.said, request.stored.run.entries[0].notes) == (True, [note])
    assert len(list(request.reports.glob("2*"))) == 3
    assert len({first, request.push(repeat=2), request.push(read_cache=False)}) == 3


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"build": "cat word /proc/sys/kernel/random/uuid >out"}, {}),
        ({"setup_max_age": 0}, {}),
        ({"network": ["test"]}, {}),
        ({"test": {"a": "sh check", "b": "kill -SEGV $$"}}, {}),
        ({}, {"suites": ["a"]}),
        ({}, {"test_env": {"SEED": "1"}}),
    ],
)
def test_a_baseline_that_could_come_out_otherwise_is_tested_again(project, settings, options):
    request = PullRequest(project, **settings)
    assert request.push(**options) != request.push(**options)


def test_a_changed_volume_or_extra_source_and_a_damaged_baseline_each_count(project, tmp_path):
    for name in ("models", "extra"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text("1")
    volume = {"source": str(tmp_path / "models"), "target": "/models", "phases": ["test"]}
    request = PullRequest(project, volumes=[volume], sources={"extra": str(tmp_path / "extra")})
    seen = [request.push()]

    for path in ("models/file", "extra/file", "project/reports/{}/entries/lib/cases.json"):
        Path(tmp_path, path.format(seen[-1])).write_text("2")
        seen.append(request.push())

    assert (len(set(seen)), request.push()) == (4, seen[-1])


def test_a_baseline_from_another_kind_of_card_is_tested_again(project, tmp_path):
    cards = tmp_path / "cards.json"
    vendor = {"list": f"cat {cards}", "visible_env": "ACME_VISIBLE_DEVICES", "count": "echo 1"}
    request = PullRequest(project, {"vendors": {"acme": vendor}}, vendor="acme", gpu=1, device_code=False)
    seen = []

    for model in ("A1", "A1", "B2"):
        cards.write_text(json.dumps([custom_card(0, model=model)]))
        seen.append(request.push())

    assert seen[0] == seen[1] != seen[2]
    assert "another card or driver: lib" in request.said[-1]


def test_suite_test_env_and_image_change_one_run_which_the_next_is_not_compared_with(project):
    suites = {"a": f'test "$WORD" = "x=\\$y z"; {junit()}', "b": junit(other="pass")}
    entries = [LIB | {"test": suites, "build": 'test -z "$WORD"; cp word out'}, LIB | {"name": "no-a", "test": junit()}]
    project.matrix({"entries": entries})
    project.write({"word": "old"})
    whole = project.run("lib")
    project.matrix({"entries": [entry | {"image": "absent:1"} for entry in entries]})

    tried = project.run("all", "--suite", "a", "--test-env", "WORD=x=$y z", "--image", "host")

    assert (tried.entry["status"], [suite["name"] for suite in tried.entry["suites"]]) == ("passed", ["a"])
    assert tried.entry["repeat_command"].endswith("--suite=a '--test-env=WORD=x=$y z' --image=host")
    assert tried.record["changes"][0]["tests"]["vanished"] == []
    project.matrix({"entries": entries})
    assert project.run("lib").record["changes"][0]["baseline_run"] == whole.record["id"]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--suite", "A"], "no selected entry has a suite 'A'; they have a"),
        (["--test-env", "SEED"], "NAME=VALUE"),
        (["--test-env", "MATRIX_SHARD=1"], "samebuild sets"),
        (["--image", ""], "reference"),
    ],
)
def test_a_bad_option_is_refused(project, args, words):
    project.matrix({"entries": [LIB]})
    done = project.samebuild("run", *args)
    assert (done.returncode, words in done.stderr) == (2, True)
