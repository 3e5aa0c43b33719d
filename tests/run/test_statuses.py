"""No way of going wrong ends as `passed`."""

import pytest

from tests.support.reports import junit


def report(xml):
    return f"echo '{xml}' >$MATRIX_RESULTS/a.xml"


GBK = r'<?xml version="1.0" encoding="GBK"?><testsuite><testcase name="\326\320"/></testsuite>'
ONE_A_SHARD = report("""<testsuite><testcase name="'$MATRIX_SHARD'"/></testsuite>""")
CASES = {
    "passes": ({"test": junit(a="pass", b="skip")}, "passed", None),
    "exit code alone": ({"test": "true", "junit": False}, "passed", None),
    "exit code alone fails": ({"test": "exit 3", "junit": False}, "failed", "exit 3"),
    "failing test": ({"test": [junit(a="pass", b="fail"), "exit 1"]}, "failed", "1 of 2 failed (b)"),
    "failure with exit 0": ({"test": junit(a="fail")}, "failed", "although the script exited 0"),
    "clean report with exit 1": ({"test": [junit(), "exit 1"]}, "failed", "although its report shows no failure"),
    "no report": ({"test": "true"}, "failed", "wrote no JUnit XML"),
    "report of the build": ({"build": junit(), "test": "true"}, "failed", "wrote no JUnit XML"),
    "report of another suite": ({"test": {"a": junit(), "b": "true"}}, "failed", "test:b wrote no JUnit XML"),
    "cut report": ({"test": [junit(), "echo '<testsuite' >$MATRIX_RESULTS/b.XML"]}, "failed", "b.XML"),
    "linked report": ({"test": [junit(), "ln -s /etc/passwd $MATRIX_RESULTS/b.xml"]}, "failed", "outside"),
    "all skipped": ({"test": junit(a="skip")}, "built", "all 1 tests were skipped"),
    "empty report": ({"test": "echo '<testsuite/>' >$MATRIX_RESULTS/a.xml"}, "failed", "no test ran"),
    "empty suite beside another": (
        {"test": {"a": junit(), "b": "mkdir b; ctest --test-dir b --output-junit $MATRIX_RESULTS/b.xml"}},
        "failed",
        "test:b",
    ),
    "too few passes": (
        {"test": {"a": {"run": junit(a="pass", b="skip"), "min_passed": 2}}},
        "failed",
        "`min_passed` is 2",
    ),
    "enough passes in all shards": (
        {"test": {"a": {"run": ONE_A_SHARD, "min_passed": 2, "shards": 2}}},
        "passed",
        None,
    ),
    "may skip": ({"test": {"a": {"run": junit(a="skip"), "may_skip": True}}}, "built", "all 1 tests were skipped"),
    "contradiction": (
        {"test": report('<testsuite errors="8"><testcase name="a"/></testsuite>')},
        "failed",
        "contradicts itself",
    ),
    "skipped by its status": (
        {"test": report('<testsuite><testcase name="a" status="skipped"/></testsuite>')},
        "built",
        "all 1 tests were skipped",
    ),
    "report in GBK": ({"test": rf"printf '{GBK}' >$MATRIX_RESULTS/a.xml"}, "passed", None),
    "two roots": ({"test": report("<testsuites/><testsuites/>")}, "failed", "two roots"),
    "only coverage": ({"test": report("<coverage/>")}, "failed", "wrote no JUnit XML"),
    "a test speaks of a full disk": (
        {"test": [junit(a="pass", b="fail"), "echo No space left on device; false"]},
        "failed",
        "1 of 2 failed (b)",
    ),
    "a build speaks of a full disk": ({"build": "echo No space left on device; false"}, "failed", "a full disk"),
    "no tests": ({"build": "true"}, "built", "it has no tests"),
    "failing line": ({"build": "false\ntrue", "test": junit()}, "failed", "build failed with exit 1"),
    "failing pipe": ({"build": "false | cat", "test": junit()}, "failed", "build failed"),
    "failing and-list": ({"build": ["false && true", "true"]}, "failed", "build failed"),
    "failing negation": ({"build": ["! true", "true"]}, "failed", "build failed"),
    "lines of one command": ({"build": ["if true && true; then", "true &&", "true", "fi"]}, "built", "no tests"),
    "failing activation": ({"activate": "/nowhere/env.sh", "build": "true"}, "failed", "build failed"),
    "failing load": ({"load": "false", "test": junit()}, "failed", "load failed"),
    "crash": ({"test": [junit(), "kill -SEGV $$"]}, "failed", "SIGSEGV"),
    "hang": ({"test": [junit(), "sleep 99"], "timeout": {"test": 0.5}}, "failed", "timed out after 0.5 s"),
    "missing artifact": ({"build": "touch a", "artifacts": ["a", "*.so"]}, "failed", "no artifact matches *.so"),
    "linked artifact": ({"build": "ln -s /etc/passwd a", "artifacts": "a"}, "failed", "outside the entry's folders"),
    "linked folder": ({"build": "ln -s /etc d", "artifacts": "d/passwd"}, "failed", "outside the entry's folders"),
    "failing check": ({"build": "echo 12345 >a", "artifacts": "a", "checks": {"max_size": 2}}, "failed", "check"),
    "wants network": ({"build": "git ls-remote https://example.invalid/x"}, "failed", "add `build` to `network`"),
    "lacks compiler": ({"build": "true", "compilers": "nocc"}, "error", "nocc"),
    "optional lacks compiler": ({"build": "true", "compilers": "nocc", "optional": True}, "skipped", "nocc"),
    "optional fails": ({"build": "false", "optional": True}, "failed", "build failed"),
    "lacks secret": ({"build": "true", "secrets": "NO_SUCH_TOKEN"}, "error", "NO_SUCH_TOKEN is not set"),
    "lacks volume": ({"build": "true", "volumes": "nowhere:/data"}, "error", "does not exist"),
    "lacks source": ({"build": "true", "sources": {"x": "nowhere"}}, "error", "extra source x"),
}


def test_each_way_of_ending_gets_its_status_and_one_stops_no_other(run, image):
    stored = run({name: keys for name, (keys, _, _) in CASES.items()}, image=image)
    for entry in stored.run.entries:
        _, status, words = CASES[entry.name]
        assert (entry.name, entry.status) == (entry.name, status), entry.reason
        assert entry.reason is None if words is None else words in entry.reason
    assert {entry.name for entry in stored.run.entries if entry.incomplete} == {"all skipped", "skipped by its status"}
    assert stored.entry("hang").tests.passed == 1
    assert [artifact.path for artifact in stored.entry("missing artifact").artifacts] == ["a"]
    assert stored.run.exit_code == 1


@pytest.mark.parametrize(
    ("names", "options", "code"),
    [
        (["passes", "no tests", "optional lacks compiler"], {}, 0),
        (["passes", "optional lacks compiler"], {"strict": True}, 3),
        (["optional lacks compiler"], {}, 3),
        (["passes", "all skipped"], {}, 3),
        (["lacks compiler", "failing line"], {}, 1),
        (["failing test"], {"build_only": True}, 0),
    ],
)
def test_exit_codes(run, names, options, code):
    assert run({name: CASES[name][0] for name in names}, **options).run.exit_code == code


def test_a_write_to_the_hosts_files_is_explained(run):
    assert "read-only to it; install into $HOME" in run({"e": {"setup": "touch /usr/x"}}).entry("e").reason


def test_without_an_engine_the_reason_says_what_to_install(run):
    stored = run({"needed": {"build": "true"}, "optional": {"build": "true", "optional": True}}, image="debian:12")
    assert [entry.status for entry in stored.run.entries] == ["error", "skipped"]
    assert "Install and start Docker" in stored.entry("needed").reason and stored.run.exit_code == 3


def test_repeat_tells_stable_failures_from_unstable_ones(run):
    script = f"""echo >>rounds
    if [ $(wc -l <rounds) = 2 ]; then {junit(ok="pass", flaky="fail", bad="fail")}
    else {junit(ok="pass", flaky="pass", bad="fail")}; fi"""
    entry = run({"e": {"build": "true", "test": script}}, repeat=3).entry("e")
    assert {(each.test, each.failures, each.unstable) for each in entry.repetitions} == {
        ("bad", 3, False),
        ("flaky", 1, True),
    }
    assert (entry.status, entry.tests.passed, entry.tests.failed) == ("failed", 1, 2)
    assert [phase.name for phase in entry.phases].count("build") == 1


def test_evidence_says_how_far_an_entry_got(run):
    stored = run(
        {
            "none": {"build": "false"},
            "built": {"build": "true", "install": "false"},
            "installed": {"install": "true"},
            "loaded": {"load": "true", "test": junit(a="skip")},
            "tested-on-cpu": {"test": junit()},
        }
    )
    assert all(entry.evidence == entry.name for entry in stored.run.entries)
