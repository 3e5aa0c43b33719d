"""Judging suites, with real test runners: known failures, timeouts, kept files, and suites that were skipped."""

import pytest

from orchestrator.execute import container, testing
from tests.support.reports import junit

PYTEST = "/usr/bin/python3 -m pytest -p no:cacheprovider --junitxml $MATRIX_RESULTS"
TESTS = """\
import time, warnings, pytest
def test_old(): assert not "driver bug 中"
def test_fine(): warnings.warn("driver bug 中")
def test_new(): assert not "something else"
def test_abort(): pytest.exit("enough")
def test_hang():
    time.sleep(999)
"""


def run_pytest(names, options="", file="a"):
    return f"{PYTEST}/{file}.xml {options} " + " ".join(f"t.py::test_{name}" for name in names.split())


def known(phase, script, **patterns):
    return {phase: script, "known_failure": {"reason": "driver bug", **patterns}}


def assert_statuses(stored):
    """Each entry's name starts with the status that it must have."""
    wrong = {e.name: (e.status, e.reason) for e in stored.run.entries if e.status != e.name.partition(":")[0]}
    assert not wrong


def test_only_the_failure_that_the_matrix_describes_is_known(run, image):
    old = junit(a="pass", old_1="fail")
    entries = {
        "known-failure: test": known("test", [old, "exit 1"], tests="old_*"),
        "known-failure: after a cd": known("test", [old, "cd /tmp && false >&2 # why"], tests="old_*"),
        "known-failure: in a pipe": known("test", [old, "false | tee /tmp/log"], tests="old_*"),
        "failed: in a subshell": known("test", [old, "(false; echo more)"], tests="old_*"),
        "known-failure: test and log": known("test", [old, "echo XID 13", "false"], tests="old_*", log="XID"),
        "known-failure: build": known("build", "echo 'error: ICE in 中'; false", log=r"ICE in \u4e2d"),
        "known-failure: crash of a build": known("build", "kill -SEGV $$", log="SIGSEGV"),
        "known-failure: script": known("test", "echo XID\nfalse", log="XID") | {"junit": False},
        "failed: another test": known("test", [junit(old_1="fail", new="fail"), "exit 1"], tests="old_*"),
        "failed: only the log fits": known("test", [junit(new="fail"), "echo XID", "false"], log="XID"),
        "failed: then a crash": known("test", [old, "echo XID; kill -SEGV $$"], log="XID|broke"),
        "failed: then a timeout": known("test", [old, "echo XID; sleep 99"], log="XID|broke")
        | {"timeout": {"test": 0.5}},
        "failed: no report": known("test", "echo XID; false", log="XID"),
        "failed: a line is left": known("test", [old, "false", "echo more"], tests="old_*"),
        "failed: the same line is left": known("test", f"{old}; false; cd /tmp; false", tests="old_*"),
        "failed: half a line is left": known("test", [old, "false && echo more"], tests="old_*"),
        "failed: in a loop": known("test", [old, "for a in 1 2; do false; done"], tests="old_*"),
        "failed: a line of a script is left": known("test", "echo XID\nfalse\ntrue", log="XID") | {"junit": False},
        "failed: the build": known("build", "false", tests="*"),
        "failed: another log": known("build", "echo other; false", log="ICE"),
        "failed: a warning": known("build", "echo 'a.c:1: warning: ICE'; echo 'error: b'; false", log="ICE"),
        "failed: a build crashes after it": known("build", "echo ICE; kill -SEGV $$", log="ICE"),
        "passed: unexpectedly": known("test", junit(), tests="a"),
    }
    stored = run(entries, image=image)
    assert_statuses(stored)
    assert [entry.name for entry in stored.run.entries if entry.unexpected_pass] == ["passed: unexpectedly"]
    assert "stopped before its end" in stored.entry("failed: a line is left").suites[0].problem
    assert stored.entry("failed: another test").suites[0].problem is None
    assert run(entries, selectors=["known-failure: test"]).run.exit_code == 0


def test_a_known_failure_needs_a_runner_that_ran_to_its_end(run, project, docker):
    project.write({"t.py": TESTS, "CTestTestfile.cmake": "add_test(old false)\nadd_test(fine true)\n"})
    ctest = "ctest --output-junit $MATRIX_RESULTS/a.xml"
    entries = {
        "known-failure: by its output": known("test", run_pytest("old fine"), log="driver bug 中"),
        "failed: a warning fits": known("test", run_pytest("fine new"), log="driver bug 中"),
        "known-failure: ctest": known("test", ctest, tests="old"),
        "failed: ctest stops": known("test", f"{ctest} --stop-on-failure", tests="old"),
        "failed: aborted": known("test", run_pytest("old abort new"), tests="test_old"),
        "failed: first failure only": known("test", run_pytest("old new", "-x"), tests="test_old"),
        "failed: second line": known("test", [run_pytest("old"), run_pytest("new", file="b")], tests="test_old"),
    }
    assert_statuses(run(entries, image=docker.image))


def test_a_timeout_keeps_what_was_reported_and_names_the_test_that_hung(run, project, docker, monkeypatch):
    monkeypatch.setattr(container, "_GRACE_SECONDS", 200)
    tests = "add_test(quick true)\nadd_test(stuck sleep 999)\n"
    project.write({"t.py": TESTS, "CTestTestfile.cmake": tests})
    scripts = {
        "pytest": run_pytest("fine new hang"),
        "verbose": run_pytest("fine hang", "-v"),
        "ctest": "ctest -j2 --output-junit $MATRIX_RESULTS/a.xml",
        "gtest": r"printf '[ RUN      ] A.a\n[       OK ] A.a (0 ms)\n[ RUN      ] A.b\n'; sleep 999",
    }
    for seconds in (2, 10, 50):  # a loaded machine may take longer to get to the test that hangs
        stored = run(
            {name: {"test": test, "timeout": {"test": seconds}} for name, test in scripts.items()},
            image=docker.image,
        )
        hung = [entry.reason.partition(" s in ")[2].partition(";")[0] for entry in stored.run.entries]
        if hung == ["test_hang (t.py:7)", "t.py::test_hang", "stuck", "A.b"]:
            break
    else:
        pytest.fail(f"the wrong tests were named: {hung}")
    entry = stored.entry("pytest")
    assert (entry.status, entry.tests.passed, entry.tests.failed) == ("failed", 1, 1)


def test_other_files_are_kept_up_to_a_limit(run, image, monkeypatch):
    monkeypatch.setattr(testing, "MAX_KEPT_BYTES", 1000)
    files = "cd $MATRIX_RESULTS; echo '<coverage/>' >coverage.xml; mkdir d; echo {} >d/bench.json; seq 999 >big"
    stored = run({"e": {"test": [junit(), files]}, "plain": {"test": files, "junit": False}}, image=image)
    for entry in stored.run.entries:
        assert entry.status == "passed"
        kept = {file.partition("/junit/test/")[2]: stored.path(file).read_text() for file in entry.suites[0].files}
        assert kept == {"coverage.xml": "<coverage/>\n", "d/bench.json": "{}\n"}
        assert "1 of the files in $MATRIX_RESULTS could not be kept" in entry.notes[0]


def test_a_suite_that_is_all_skipped_on_a_card_leaves_the_run_incomplete(run, project):
    project.write({"cards.json": '[{"id": "card-0", "index": 0, "memory_used_mib": 0, "utilization_percent": 0}]'})
    top = {"vendors": {"own": {"list": "cat cards.json", "visible_env": "CARDS", "count": "echo 1"}}}

    def entry(**keys):
        return {
            "vendor": "own",
            "gpu": {"wait": 20},
            "test": {"a": {"run": junit(), "gpu": 0}, "b": {"run": junit(a="skip"), **keys}},
        }

    stored = run({"wanted": entry(), "allowed": entry(may_skip=True), "no card": entry(gpu=0)}, top=top)
    assert [(e.status, e.incomplete) for e in stored.run.entries] == [("built", True), *[("passed", False)] * 2]
    assert "`may_skip: true`" in stored.entry("wanted").reason and stored.run.exit_code == 3
    assert stored.entry("allowed").evidence == "tested-on-cpu"


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_a_numeric_user_has_a_name_and_may_use_git(run, project, request, engine):
    project.write({"a": ""})
    project.commit()
    project.git("tag", "v1")
    build = "python3 -c 'import getpass; getpass.getuser()'; whoami; test $(git describe --tags --dirty) = v1"
    stored = run(
        {"built": {"user": "12345", "build": build, "load": build}}, image=request.getfixturevalue(engine).image
    )
    assert_statuses(stored)


def test_a_round_never_takes_the_files_of_a_suite_that_is_named_like_it(run):
    suites = {"cuda12": junit(), "cuda12.2": "false"}
    result = run({"e": {"test": suites}}, repeat=2).entry("e")
    assert len({phase.log for phase in result.phases if phase.name.startswith("test")}) == 4
