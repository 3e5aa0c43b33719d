"""The real runners under the shell text of a shard, without a container."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.results.cases import Case, Outcome, count
from orchestrator.results.junit import read_report
from orchestrator.results.record import Counts
from orchestrator.shards import splitting
from orchestrator.shards.counting import Shard, count_once
from orchestrator.shards.inside.samebuild_shard import share
from tests.needs import lacking, need

PYTEST = 'pytest -q --junitxml "$MATRIX_RESULTS/pytest.xml"'
CTEST = 'ctest --no-tests=error --output-junit "$MATRIX_RESULTS/ctest.xml"'
FIVE = "import pytest\n@pytest.mark.parametrize('n', range(5))\ndef test_n(n): pass\n"


class Split:
    """A script, run once as each shard."""

    def __init__(self, folder, files, script, shards=2, durations=None):
        for name, text in files.items():
            (folder / name).write_text(text)
        env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        self.shards, self.exit_codes = {}, []
        for index in range(shards):
            own, results = str(folder / ".shard"), folder / f".results{index}"
            results.mkdir()
            subprocess.run(["sh"], input=splitting.install(durations or {}, folder=own), text=True, check=True)
            whole = f"{splitting.prelude(index, shards, folder=own)}set -e\n{script}"
            variables = env | {"MATRIX_RESULTS": str(results), "INDEX": str(index)}
            self.exit_codes.append(subprocess.run(["bash", "-c", whole], cwd=folder, env=variables).returncode)
            self.shards[index] = Shard(
                index=index,
                reports={path.name: read_report(path, suite="").cases for path in sorted(results.iterdir())},
                ledger=subprocess.check_output(["sh", "-c", splitting.print_ledger(folder=own)], text=True),
            )
        self.cases, self.problems = count_once(list(self.shards.values()), shards)
        self.names = [
            sorted(case.name for cases in shard.reports.values() for case in cases) for shard in self.shards.values()
        ]

    def is_clean(self, **counts):
        assert (self.problems, set(self.exit_codes), count(self.cases)) == ([], {0}, Counts(**counts))
        return True


@pytest.fixture(scope="module")
def gtest(tmp_path_factory):
    """A GoogleTest program with five tests and a disabled one."""
    need("g++")
    if not Path("/usr/include/gtest/gtest.h").exists():
        lacking("this machine has no libgtest-dev")
    program = tmp_path_factory.mktemp("gtest") / "five"
    source = "#include <gtest/gtest.h>\n" + "".join(f"TEST(S, {name}) {{}}\n" for name in [*"abcde", "DISABLED_f"])
    subprocess.run(["g++", "-xc++", "-", "-lgtest_main", "-lgtest", "-o", program], input=source, text=True, check=True)
    return program


@pytest.mark.parametrize("options", ["", "-p xdist -n 1"])
def test_pytest_is_balanced_by_the_last_durations_and_a_skipped_module_counts_once(tmp_path, options):
    files = {"test_a.py": FIVE, "test_b.py": "import pytest\npytest.importorskip('absent')"}
    durations = {f"test_a.test_n[{n}]": 9 if n == 3 else 1 for n in range(4)}

    split = Split(tmp_path, files, f"PYTHONPATH=elsewhere {PYTEST} {options}", durations=durations)

    assert split.is_clean(passed=5, skipped=1)
    assert ["test_a.test_n[3]"] in [[name for name in names if name != "test_b"] for names in split.names]


@pytest.mark.parametrize("options", ["", "-p xdist -n 1"])
def test_a_pytest_shard_may_get_no_test(tmp_path, options):
    assert Split(tmp_path, {"test_a.py": "def test_a(): pass"}, f"{PYTEST} {options}").is_clean(passed=1)


def test_pytest_still_fails_where_no_shard_has_a_test(tmp_path):
    assert Split(tmp_path, {"test_a.py": FIVE}, f"{PYTEST} -k absent").exit_codes == [5, 5]


def test_each_of_several_calls_is_split_and_dependent_tests_stay_together(tmp_path):
    files = {
        "test_a.py": FIVE,
        "test_b.py": FIVE.replace("def", "@pytest.mark.dependency\ndef"),
        "twice.py": "import os, pytest\nfor name in 'ab':\n"
        "    assert not pytest.main([f'--junitxml={os.environ[\"MATRIX_RESULTS\"]}/{name}.xml'])",
    }

    split = Split(tmp_path, files, "python twice.py")

    assert split.is_clean(passed=20)
    assert sorted(sum(name.startswith("test_b") for name in names) for names in split.names) == [0, 10]


def test_tests_that_were_collected_and_never_ran_are_a_problem(tmp_path):
    files = {"test_a.py": FIVE.replace("pass", "n == 0 and pytest.exit('enough', 0)")}

    split = Split(tmp_path, files, PYTEST)

    assert split.exit_codes == [0, 0]
    assert split.problems == [
        "no shard ran 3 tests (test_a.py::test_n[0], test_a.py::test_n[2], test_a.py::test_n[4]), of 5 collected"
    ]


def test_shards_that_collect_different_tests_are_a_problem(tmp_path):
    files = {"test_a.py": "import os\n" + FIVE.replace("5", "5 + int(os.environ['INDEX'])")}

    (problem,) = Split(tmp_path, files, PYTEST).problems

    assert problem == "shards 0 and 1 collected different tests: only one has 1 test (test_a.py::test_n[5])"


def test_ctest_is_balanced_and_keeps_fixtures_and_dependencies(tmp_path):
    need("ctest")
    tests = """
        add_test(left_out false)
        add_test(setup touch ready)
        add_test(cleanup rm ready)
        add_test("long \\"é" test -f ready)
        add_test(short test -f ready)
        add_test(first true)
        add_test(second true)
        add_test(off false)
        set_tests_properties(setup PROPERTIES FIXTURES_SETUP f)
        set_tests_properties(cleanup PROPERTIES FIXTURES_CLEANUP f)
        set_tests_properties("long \\"é" short PROPERTIES FIXTURES_REQUIRED f)
        set_tests_properties(second PROPERTIES DEPENDS first)
        set_tests_properties(off PROPERTIES DISABLED 1)
    """
    durations = dict.fromkeys(("setup", "cleanup", "short", "first", "second", "off"), 1) | {'long "é': 50}

    split = Split(tmp_path, {"CTestTestfile.cmake": tests}, f"{CTEST} -E left_out", durations=durations)

    assert split.is_clean(passed=6, skipped=1)
    assert sorted(split.names, key=len) == [
        ["cleanup", 'long "é', "setup"],
        ["cleanup", "first", "off", "second", "setup", "short"],
    ]


def test_a_ctest_shard_may_get_no_test_and_a_missing_program_still_fails(tmp_path):
    need("ctest")

    split = Split(tmp_path, {"CTestTestfile.cmake": "add_test(a absent)\nadd_test(b true)"}, CTEST, shards=3)

    assert (sorted(split.exit_codes), split.problems) == ([0, 0, 8], [])
    assert count(split.cases) == Counts(passed=1, errored=1)


def test_gtest_programs_are_split_although_their_tests_share_names(tmp_path, gtest):
    script = f"{gtest} --gtest_output=xml:$MATRIX_RESULTS/1.xml; {gtest} --gtest_output=xml:$MATRIX_RESULTS/2.xml"
    script += " --gtest_filter=-S.a"

    assert Split(tmp_path, {}, script, shards=3).is_clean(passed=9, skipped=2)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("--gtest_output=xml:$MATRIX_RESULTS/$INDEX.xml", "shard 1 wrote no 0.xml"),
        ("--gtest_output=xml:$MATRIX_RESULTS/r.xml --gtest_filter=S.a${INDEX/0/:*}", "or filters for r.xml"),
        ("", "cannot be counted without its reports"),
    ],
)
def test_gtest_shards_that_ran_different_things_are_a_problem(tmp_path, gtest, options, problem):
    assert problem in Split(tmp_path, {}, f"{gtest} {options}").problems[0]


def test_gtest_shards_with_as_many_tests_of_different_programs_are_a_problem():
    reports = [{"r.xml": [Case("", f"{suite}.{name}", Outcome.PASSED) for name in "ab"]} for suite in "AB"]

    _, problems = count_once([Shard(index=i, reports=each, ledger='= "gtest"') for i, each in enumerate(reports)], 2)

    assert "different GoogleTest programs" in problems[0]


def test_runners_inside_runners_are_split_once(tmp_path, gtest):
    need("ctest")
    (tmp_path / "inner").mkdir()
    inside = {
        "gtest": f"{gtest} | grep 'PASSED.*5 tests'",
        "pytest": "env PYTHONPATH= pytest inner/five.py | grep ' 5 passed in'",
        "ctest": "ctest --test-dir inner | grep 'out of 2'",
    }
    files = {
        "inner/five.py": FIVE,
        "inner/CTestTestfile.cmake": "add_test(a true)\nadd_test(b true)",
        "CTestTestfile.cmake": "".join(f'add_test({name} sh -c "{line}")\n' for name, line in inside.items()),
        "test_a.py": "import os\n"
        + "".join(f"def test_{name}(): assert not os.system({line!r})\n" for name, line in inside.items()),
    }

    assert Split(tmp_path, files, f"{CTEST}; {PYTEST}").is_clean(passed=6)


def test_a_runner_that_escapes_the_split_is_a_problem(tmp_path):
    need("ctest")
    script = CTEST.replace("ctest", "$(dirname $(command -v cmake))/ctest", 1)

    split = Split(tmp_path, {"CTestTestfile.cmake": "add_test(a true)"}, script)

    assert [case.name for case in split.cases] == ["a"]
    assert split.problems[0].startswith("1 test (a) ran in more than one shard; call pytest, ctest or")


def test_a_script_without_reports_that_nothing_split_is_a_problem(tmp_path):
    assert "every shard did the same" in Split(tmp_path, {}, "true").problems[0]


@given(st.dictionaries(st.text(), st.floats(0.001, 1000)), st.integers(1, 9))
def test_shares_cover_every_test_once_and_differ_by_at_most_one_test(weights, shards):
    shares = [share(dict(sorted(weights.items(), reverse=bool(i % 2))), i, shards) for i in range(shards)]

    assert sorted(name for each in shares for name in each) == sorted(weights)
    loads = [sum(weights[name] for name in each) for each in shares]
    assert max(loads) - min(loads) <= max(weights.values(), default=0) + 1e-6


@given(st.lists(st.none() | st.sets(st.sampled_from("abcdef")), min_size=2, max_size=4), st.booleans())
def test_only_disjoint_shards_that_all_came_back_have_no_problem(parts, same_file):
    shards = [
        Shard(
            index=index,
            reports={"r" if same_file else f"r{index}": [Case("", n, Outcome.PASSED) for n in part]},
            ledger=None,
        )
        for index, part in enumerate(parts)
        if part is not None
    ]
    names = [name for part in parts for name in part or ()]

    cases, problems = count_once(shards, len(parts))

    assert sorted(case.name for case in cases) == sorted(set(names))
    assert (not problems) == (None not in parts and len(names) == len(set(names)))
