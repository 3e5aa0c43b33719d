"""The files that `init --ci` writes, run from the event to the report as each service would run them."""

import os
import re
import subprocess

import pytest

from orchestrator.results.runs import iter_runs
from orchestrator.shards.durations import last_durations
from tests.ci.stand_in_api import PERSON
from tests.ci.stand_in_services import GitHub, GitLab

NAMES = ["plain", 'it\'s "两个" words', "$(touch owned) `id` *", "-all", "cpu", "##[error]broken"]
REPORT = (
    'echo "<testsuite><testcase name=\'$(cat name)\'>$(cat outcome)</testcase></testsuite>" >"$MATRIX_RESULTS/t.xml"'
)
DEFAULTS = {"image": "host", "build": "mkdir -p out/.libs; cp input out/.libs/a:b", "test": REPORT, "artifacts": "out"}
FILES = {"input": "one", "name": "t", "outcome": ""}
TWO_VENDORS = {
    "defaults": DEFAULTS,
    "runners": {"a": "vendor-a", "b": "vendor-b"},
    "entries": [
        {"name": "a", "inputs": ["input", "name", "outcome"]},
        {"name": "b", "inputs": ["b"], "build": "mkdir out; cp b out", "test": {}},
    ],
}
OURS = (["cores"], ["vendor-a"], ["vendor-b"])


def statuses(record):
    return {entry["name"]: entry["status"] for entry in record["entries"]}


def results(record):
    fields = ("name", "status", "reason", "tests", "artifacts", "evidence")
    return record["exit_code"], [[entry[field] for field in fields] for entry in record["entries"]]


@pytest.mark.parametrize("kind", [GitHub, GitLab])
def test_a_night_gives_the_results_of_one_run_and_the_next_goes_on_without_a_dead_runner(project, set_up, api, kind):
    entries = [*({"name": name} for name in NAMES[:-1]), {"name": NAMES[-1], "build": "exit 4"}]
    set_up({"defaults": DEFAULTS, "runners": {"=plain": "alive", "all": "mortal"}, "entries": entries}, FILES)
    service = kind(project, api)

    report = service.nightly()
    first = report.record
    assert report.failed
    assert results(first) == results(project.run("all", "--strict").record)
    assert list(statuses(first).values()) == ["passed"] * 5 + ["failed"]
    subprocess.run(["sha256sum", "-c", "SHA256SUMS"], cwd=report.checkout / "samebuild-reports/latest", check=True)
    assert not list(project.path.parent.rglob("owned"))
    assert not api.cancelled

    project.write({"input": "two"})
    project.commit()
    second = service.nightly(dead="mortal").record
    assert api.cancelled == [2] * (kind is GitHub)  # GitLab drops such a job by itself
    assert (second["exit_code"], list(statuses(second).values())) == (3, ["passed"] + ["error"] * 5)
    change = second["changes"][0]
    assert (change["baseline_run"], change["comparison"]["verdict"]) == (first["id"], "different")
    uploaded = service.artifacts / "samebuild-report"
    assert first["id"] in (uploaded / "index.html").read_text()
    assert all((uploaded / night["id"] / "index.html").is_file() for night in (first, second))
    assert not api.comments


@pytest.mark.parametrize("kind", [GitHub, GitLab])
def test_a_check_runs_what_is_affected_against_the_merge_base_and_keeps_one_comment(project, set_up, api, kind):
    set_up(TWO_VENDORS | {"builders": {"all": "cores"}}, FILES | {"b": "one"})
    base = project.git("rev-parse", "HEAD").strip()
    project.write({"b": "main has moved on"})
    project.commit()
    project.git("switch", "--quiet", "--create", "$(touch${IFS}owned)", base)
    project.write({"outcome": "<failure/>", "name": "/merge @everyone [x](y)"})
    project.commit()
    service = kind(project, api)

    report = service.check()
    assert report.failed
    assert (statuses(report.record), report.record["against"]) == ({"a": "failed", "b": "skipped"}, base[:12])
    assert [entry["affected"] for entry in report.record["entries"]] == [True, False]
    on = {runner.labels[0]: runner for runner in service.runners.values() if runner.labels[:1] in OURS}
    assert {label: ("[a] build" in each.log, "[a] test" in each.log) for label, each in on.items()} == {
        "cores": (True, False),
        "vendor-a": (False, True),
    }
    assert on["vendor-a"].log.count("[a] test") == 2
    (comment,) = api.comments
    assert (service.artifacts / "samebuild-report/summary.md").read_text() in comment["body"]
    assert "everyone" in comment["body"]
    assert not any(text in re.sub("`.*?`", "", comment["body"]) for text in ("@everyone", "[x](y)", "\n/merge"))

    api.comments.clear()
    for body in ("Looks good", "Thanks", comment["body"]):  # the last quotes it, marker and all
        api.add_comment(body, PERSON)
    api.add_comment(comment["body"], comment["user"])
    project.write(FILES | {"input": "two"})
    project.commit()
    report = service.check()
    assert not report.failed
    assert [runner.log.count("[a] test") for runner in service.runners.values() if runner.labels == ["vendor-a"]] == [1]
    assert report.record["changes"][0]["comparison"]["verdict"] == "different"
    assert [each["body"] == comment["body"] for each in api.comments] == [False, False, True, False]
    assert api.head[:12] in api.comments[-1]["body"]
    assert not list(project.path.parent.rglob("owned"))


def test_on_github_a_fork_reaches_no_runner_of_ours_until_a_maintainer_runs_it_again(project, set_up, api):
    set_up(TWO_VENDORS, FILES | {"b": "one"})
    project.git("switch", "--quiet", "--create", "theirs")
    project.write({"b": "two"})
    project.commit()
    github = GitHub(project, api)

    assert github.check(origin="stranger/kernels").failed
    assert {name: runner.labels for name, runner in github.runners.items()} == dict.fromkeys(
        ["approval", "report"], "ubuntu-latest"
    )
    assert not any((runner.home / "temp").exists() for runner in github.runners.values())  # nothing was installed

    report = github.check(origin="stranger/kernels", attempt=2)
    assert (report.failed, statuses(report.record), api.comments) == (False, {"a": "skipped", "b": "built"}, [])
    assert "| b |" in (report.home / "summary").read_text()


def test_on_gitlab_a_forks_own_pipeline_starts_no_child(project, set_up, api):
    set_up(TWO_VENDORS, FILES)
    gitlab = GitLab(project, api)

    gitlab.check(project_id=6)

    ((name, runner),) = gitlab.runners.items()
    assert (name, runner.labels, runner.failed) == ("samebuild-check-plan", [], True)


def test_a_check_with_nothing_to_run_passes_and_one_with_a_broken_matrix_says_so(project, set_up, api):
    set_up(TWO_VENDORS, FILES)
    project.git("switch", "--quiet", "--create", "topic")
    project.commit()
    github = GitHub(project, api)

    assert not github.check().failed
    project.matrix("entries: [{name: a}]")
    project.commit()
    assert github.check().failed

    (comment,) = api.comments
    assert "could not be made" in comment["body"]


def test_results_arrive_on_gitlab_without_the_builder_and_whatever_the_logs_and_binaries_weigh(project, set_up, api):
    build = "mkdir out; cp small large out; echo first; base64 large; echo last"
    files = {"small": "kept", "large": os.urandom(3 << 20)}
    set_up({"builders": {"a": "cores"}, "entries": [DEFAULTS | {"name": "a", "build": build}]}, FILES | files)
    gitlab = GitLab(project, api)
    gitlab.artifact_limit_bytes = 1 << 20

    report = gitlab.nightly(dead="cores", variables={"SAMEBUILD_UPLOAD_SIZE": "900k"})

    (entry,) = report.record["entries"]
    assert (report.failed, entry["status"], entry["tests"]["passed"]) == (False, "passed", 1)
    assert {each["path"]: bool(each["file"]) for each in entry["artifacts"]} == {"out/small": True, "out/large": False}
    assert "2 files were cut or left out" in entry["notes"][-1]
    log = (report.checkout / "samebuild-reports/latest/entries/a/build.log").read_text()
    assert (log.split()[0], log.split()[-1]) == ("first", "last")
    assert (gitlab.artifacts / "samebuild-report" / report.record["id"] / "junit.xml").is_file()
    assert gitlab.pipeline["default"] == {"interruptible": False}


def test_jobs_that_built_different_sources_still_give_a_report_but_no_pass(project, set_up, api):
    set_up(TWO_VENDORS, FILES | {"b": "one"})
    script = project.path / ".gitlab/samebuild-install.sh"
    script.write_text(script.read_text() + 'echo "$1" >stray\n')
    project.commit()

    report = GitLab(project, api).nightly()

    assert "did not build the same source" in report.log
    assert (report.record["exit_code"], statuses(report.record)) == (3, {"a": "passed", "b": "built"})


def test_a_night_leaves_the_next_the_durations_of_a_split_suite_and_nothing_else(project, set_up, api):
    case = "<testsuite><testcase name='t$MATRIX_SHARD' time='2'/></testsuite>"
    suite = {"run": f'echo "{case}" >"$MATRIX_RESULTS/t.xml"', "shards": 2}
    set_up({"entries": [DEFAULTS | {"name": "a", "test": {"full": suite}}]}, FILES)
    gitlab = GitLab(project, api)

    assert not gitlab.nightly().failed

    (kept,) = gitlab.cache.glob("samebuild-runs-*")
    assert last_durations(iter_runs(kept), "a", "full") == {"t0": 2, "t1": 2}
    assert sorted(path.name for path in kept.rglob("*") if path.is_file()) == ["cases.json", "run.json"]
