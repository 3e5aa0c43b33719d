"""Suites that split, in containers and on stand-in cards."""

import json
import shlex

from orchestrator.matrix.load import load_matrix
from orchestrator.results.record import Counts, Status
from orchestrator.workflows.running import run_matrix
from tests.devices.stand_in import custom_card
from tests.support.reports import junit

OWN = "echo \"<testsuite><testcase name='t$MATRIX_SHARD'/></testsuite>\" >$MATRIX_RESULTS/r.xml"


def run(project, suite, *, cards=0, **settings):
    entry = {"name": "lib", "image": "host", "test": {"all": {"shards": 2, **suite}}, **settings}
    listing = f"printf %s {shlex.quote(json.dumps(list(map(custom_card, range(cards)))))}"
    vendor = {"list": listing, "visible_env": "ACME_VISIBLE_DEVICES", "count": "echo 1"}
    if cards:
        entry = {"vendor": "acme", "device_code": False, "gpu": 1} | entry
    project.matrix({"vendors": {"acme": vendor}, "entries": [entry]})
    stored = run_matrix(load_matrix(project.path / "matrix.yaml"))
    return stored, stored.run.entries[0]


def test_an_unchanged_pytest_project_is_balanced_by_an_earlier_unsplit_run(project, docker):
    tests = "import pytest, time\n@pytest.mark.parametrize('n', range(4))\ndef test_n(n): time.sleep(n == 2)\n"
    project.write({"test_a.py": tests})
    suite = {"run": "PYTHONPATH=src python3 -m pytest --junitxml $MATRIX_RESULTS/r.xml"}
    run(project, suite | {"shards": 1}, image=docker.image)

    stored, entry = run(project, suite, image=docker.image, user="1234")

    assert (entry.status, entry.tests) == (Status.PASSED, Counts(passed=4))
    reports = [path.read_text() for path in stored.folder.glob("entries/lib/junit/*/r.xml")]
    assert sorted((text.count("<testcase"), "test_n[2]" in text) for text in reports) == [(1, True), (3, False)]


def test_shards_run_side_by_side_each_on_a_card_of_its_own(project, tmp_path):
    meet = "touch /meet/$ACME_VISIBLE_DEVICES; until [ $(ls /meet | wc -l) = $MATRIX_SHARDS ]; do sleep 0.02; done"
    (tmp_path / "meet").mkdir()

    _, entry = run(project, {"run": f"{meet}; {OWN}", "timeout": 60}, cards=3, volumes=[f"{tmp_path}/meet:/meet:rw"])

    assert (entry.status, entry.tests) == (Status.PASSED, Counts(passed=2))
    assert len({tuple(step.lease.devices) for step in entry.steps if step.shard is not None}) == 2


def test_a_shard_outwaits_its_siblings_on_the_only_card(project):
    _, entry = run(project, {"run": f"sleep 0.3; {OWN}", "shards": 3}, cards=1, gpu={"count": 1, "wait": 0})

    assert (entry.status, entry.tests) == (Status.PASSED, Counts(passed=3))


def test_a_script_that_ignores_the_split_is_an_error_that_no_known_failure_excuses(project):
    stored, entry = run(project, {"run": junit(a="pass")}, known_failure={"reason": "any", "log": "."})

    assert (stored.run.exit_code, entry.status, entry.tests) == (3, Status.ERROR, Counts(passed=1))
    assert entry.reason.startswith("test:all: 1 test (a) ran in more than one shard")


def test_a_shard_that_leaves_no_report_is_no_pass(project):
    _, entry = run(project, {"run": f"[ $MATRIX_SHARD = 1 ] || {OWN}"})

    assert (entry.status, entry.tests) == (Status.FAILED, Counts(passed=1))


def test_an_empty_shard_is_not_excused_where_it_cut_the_script_short(project):
    empty = "echo '<testsuite name=\"pytest\"/>' >$MATRIX_RESULTS/first.xml\nsh -c 'exit $((MATRIX_SHARD * 5))'"

    assert run(project, {"run": f"{empty}\n{OWN}"})[1].status is Status.FAILED
