"""`run`, `plan`, `shell` and `doctor` as they are typed."""

import json
import os
import pty
import subprocess

from tests.support.reports import junit


def test_a_failure_shows_its_first_error_and_the_command_that_repeats_it(project):
    project.write({"bad.c": "int main() { return nope; }"})
    entries = [
        {"name": "good", "test": junit()},
        {"name": "bad one", "build": "seq 500; cc bad.c || { seq 500; false; }"},
    ]
    project.matrix({"defaults": {"image": "host"}, "entries": entries})
    done = project.samebuild("run")
    assert done.returncode == 1 and "\x1b" not in done.stdout + done.stderr
    for words in (
        "bad.c:1:21: error:",
        "build.log:502",
        "samebuild run 'bad one'",
        "1 of 2 passed",
        "Report: reports/",
    ):
        assert words in done.stdout
    assert "[good] test" in done.stderr

    project.write({"bad.c": "int main() {}"})
    again = project.run("--failed")
    assert (again.entry["name"], again.exit_code) == ("bad one", 0)
    assert again.record == json.loads((project.path / "reports/latest/run.json").read_text())
    assert {"index.html", "summary.md", "junit.xml"} <= {path.name for path in again.folder.iterdir()}
    assert project.samebuild("run", "--failed").returncode == 2


def test_a_terminal_gets_a_live_display(project):
    project.matrix({"entries": [{"name": "[slow]", "image": "host", "build": "echo '[b]compiling'; sleep 1"}]})
    ours, theirs = pty.openpty()
    process = project.start("run", stderr=theirs, env={"TERM": "xterm", "COLUMNS": "100"})
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        shown = b""
        while b"built only" not in shown:
            shown += terminal.read(4096)
        assert process.wait() == 0
    assert b"[slow]" in shown and b"[b]compiling" in shown and b"0 of 1 done" in shown


def test_shell_has_the_entrys_environment_and_gives_its_exit_code(project, image):
    entry = {"name": "e", "image": image, "env": {"A": "b c"}, "setup": "touch /tmp/set", "build": "touch built"}
    project.matrix({"entries": [entry]})
    done = project.samebuild("shell", "e", "--", "sh", "-c", 'echo "$PWD $A"; ls /tmp/set; ls built 2>/dev/null')
    assert (done.returncode, done.stdout) == (2, "/src b c\n/tmp/set\n")
    typed = project.start("shell", "e", "--built", stdin=subprocess.PIPE)
    assert (typed.communicate("ls built; exit 7\n")[0], typed.returncode) == ("built\n", 7)


def test_plan_lists_what_would_run_and_doctor_what_is_lacking(project):
    entries = [{"name": "here", "image": "host"}, {"name": "boxed", "image": "debian:12", "tags": "far"}]
    project.matrix({"defaults": {"build": "make"}, "entries": entries})
    assert [entry["name"] for entry in json.loads(project.samebuild("plan", "far", "--json").stdout)["entries"]] == [
        "boxed"
    ]
    assert "2 of 2 entries" in project.samebuild("plan").stdout
    assert project.samebuild("doctor", "here").returncode == 0
    done = project.samebuild("doctor", "--json")
    lacking = [row for row in json.loads(done.stdout) if row["needed"] and not row["ok"]]
    assert done.returncode == 3 and [row["subject"] for row in lacking] == ["entry boxed"]


def test_a_partial_set_of_artifacts_is_never_identical(project):
    project.matrix({"entries": [{"image": "host", "build": "touch a", "artifacts": ["a", "b"]}]})
    (change,) = project.run("--against", project.commit()).record["changes"]
    assert change["comparison"] is None and "did not finish" in change["reason"]


def test_a_run_of_an_old_commit_is_no_baseline_for_the_work_tree(project):
    project.matrix({"entries": [{"image": "host", "build": "true", "artifacts": "a"}]})
    project.write({"a": "old"})
    old = project.commit()
    project.write({"a": "new"})
    first, back, second = project.run(), project.run("--ref", old), project.run()
    assert back.record["changes"] == [] and "nothing tested, 1 built only" in back.stderr
    assert [change["baseline_run"] for change in second.record["changes"]] == [first.record["id"]]
