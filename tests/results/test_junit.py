import json
import os
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import UnreadableReportError
from orchestrator.results import junit
from orchestrator.results.cases import Case, Outcome, count, load_cases, save_cases
from tests.needs import corpus


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("junit") / "report.xml"

    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        report = junit.read_report(path, suite="unit")
        return report and report.cases

    return read


def test_the_public_corpus_is_counted_as_its_runners_count_it():
    folder = corpus("junit")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        if name == "not-junit.xml":
            assert junit.read_report(folder / name, suite="") is None
        elif expected.get("unreadable"):
            with pytest.raises(UnreadableReportError, match=name):
                junit.read_report(folder / name, suite="")
        else:
            report = junit.read_report(folder / name, suite="")
            assert bool(report.contradiction) == (name == "header-only.xml"), name
            assert report.interrupted == (name == "pytest-interrupted.xml"), name
            found = vars(count(report.cases))
            assert found == {outcome: expected[outcome] for outcome in found}, name


@pytest.mark.parametrize(
    ("attributes", "children", "outcome"),
    [
        ("", "", "passed"),
        ("", "<skipped/><failure/><error/>", "errored"),
        ("", "<skipped/><failure/>", "failed"),
        ("", "<skipped/>" * 100 + "<failure/>", "failed"),
        ("", '<skipped message="tagged with !mayfail"/><failure/>', "skipped"),
        ('status="notrun"', '<skipped message="SKIP_RETURN_CODE=77"/>', "skipped"),
        ('status="notrun"', '<skipped message="Unable to find executable"/>', "errored"),
        ('status="disabled"', "<system-out>Disabled</system-out>", "skipped"),
        ('status="notrun" result="suppressed"', "", "skipped"),
        ('status="fail"', "", "failed"),
        ('status="skipped"', "", "skipped"),
        ('status="Error"', "<system-out/>", "errored"),
        ('status="run" result="Failed"', "", "failed"),
        ('status="run" result="completed" timestamp="1970-01-01T00:00:00.000"', "", "skipped"),
        ("", "<flakyFailure><failure/></flakyFailure><rerunError/>", "passed"),
        ("", "<Failure/>", "failed"),
    ],
)
def test_the_outcome_of_a_case(read, attributes, children, outcome):
    [case] = read(f'<testsuite><testcase name="t" {attributes}>{children}</testcase></testsuite>')
    assert case.outcome == outcome


def test_ctest_skips_carry_what_the_test_said(read):
    children = '<skipped message="SKIP_RETURN_CODE=77"/><system-out>probing\nno device\n</system-out>'
    [case] = read(f'<testsuite><testcase name="t" status="notrun">{children}</testcase></testsuite>')
    assert (case.outcome, case.message) == ("skipped", "no device")


def test_cases_count_at_any_depth_and_headers_do_not(read):
    cases = read("""<testsuites xmlns="urn:x" tests="99"><testcase name="top"/><testcase time="0"/>
        <testsuite name="a"><error message="no class"/><testsuite><testcase name="deep" classname="C"/></testsuite>
        </testsuite></testsuites>""")
    assert [(case.label, case.outcome) for case in cases] == [
        ("unit: top", "passed"),
        ("unit: C.deep", "passed"),
        ("unit: a (outside any test)", "errored"),
    ]


@pytest.mark.parametrize(
    ("root", "suite", "outcomes"),
    [("", "pytest", ["failed"]), ("pytest tests", "renamed", ["failed"]), ("", "go", ["passed", "failed", "passed"])],
)
def test_only_pytest_repeats_are_one_test(read, root, suite, outcomes):
    repeats = '<testcase name="t"/><testcase name="t"><failure/></testcase><testcase name="t"/>'
    cases = read(f'<testsuites name="{root}"><testsuite name="{suite}">{repeats}</testsuite></testsuites>')
    assert [case.outcome for case in cases] == outcomes


@pytest.mark.parametrize(
    ("text", "seconds"), [("0,5", 0.5), ("2,503.1", 2503.1), ("2.503,1", 2503.1), ("", 0), ("NaN", 0), ("-1", 0)]
)
def test_times_in_any_locale(read, text, seconds):
    assert read(f'<testsuite><testcase name="t" time="{text}"/></testsuite>')[0].seconds == seconds


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "iso-8859-1", "GBK", "gb18030"])
def test_the_declared_encoding_is_honoured(read, encoding):
    declared = encoding.removesuffix("-sig")
    text = f'<?xml version="1.0" encoding="{declared}"?>\r\n<testsuite><testcase name="é&amp;"/></testsuite>'
    assert read(text.encode(encoding))[0].name == "é&"


@pytest.mark.parametrize("escape", ["#x1B", "[NON-XML-CHAR-0x1B]"])
def test_colours_are_removed(read, escape):
    [case] = read(
        f'<testsuite><testcase name="t"><failure>{escape}[1;31m显存不足{escape}[0m</failure></testcase></testsuite>'
    )
    assert (case.outcome, case.message) == ("failed", "显存不足")


@pytest.mark.parametrize(
    ("header", "cases", "contradiction"),
    [
        ('errors="8"', '<testcase name="t"/>', 'a header says errors="8", but its cases show none'),
        (
            'failures="2"',
            '<testcase name="t"><failure/></testcase>',
            'a header says failures="2", but its cases show 1',
        ),
        ('failures="0"', '<testsuite failures="1"><testcase name="t"/></testsuite><testcase status="fail"/>', "none"),
        ('failures="1"', '<testsuite><testcase name="t" status="fail"/></testsuite>', None),
        ('failures="1"', '<testcase name="t"><flakyFailure/></testcase>', None),
        ('failures="" errors="-1" tests="9"', '<testcase name="t"/>', None),
    ],
)
def test_a_header_may_not_claim_failures_that_no_case_shows(tmp_path, header, cases, contradiction):
    (tmp_path / "r.xml").write_text(f"<testsuites {header}>{cases}</testsuites>")
    found = junit.read_report(tmp_path / "r.xml", suite="").contradiction
    assert found.endswith(contradiction) if contradiction else found is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ('<testsuite>\n<testcase name="t"/>\n<testca', "report.xml:3: cut off"),
        ("1 passed", "not valid XML"),
        ('<?xml version="1.0" encoding="nonsense"?><testsuite/>', "encoding"),
        ('<!DOCTYPE t [<!ENTITY a "aaaa">]><testsuite name="&a;"/>', "entities"),
        ("<testsuite>" * 10_000 + "</testsuite>" * 10_000, "depth"),
        ("<testsuites></testsuites>\n<testsuites></testsuites>", "report.xml:2: .* two roots"),
        ('<?xml version="1.0"?><testsuites/>\n' * 2, "two roots"),
        ("<testsuite>\x1b</testsuite>", "not valid XML: .*invalid Char value 27"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unreadable_file_is_not_zero_tests(read, content, cause):
    with pytest.raises(UnreadableReportError, match=cause):
        read(content)


def test_the_limit_of_size(tmp_path):
    with (tmp_path / "big.xml").open("wb") as file:
        file.truncate(junit.MAX_FILE_BYTES + 1)
    with pytest.raises(UnreadableReportError, match="larger than the limit"):
        junit.read_report(tmp_path / "big.xml", suite="")


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe.xml")
    with pytest.raises(UnreadableReportError, match="not a regular file"):
        junit.read_report(tmp_path / "pipe.xml", suite="")


def test_huge_output_keeps_both_ends(read):
    text = b"first" + b"x" * 12_000_000 + b"last"
    content = b'<testsuite><testcase name="t"><failure><![CDATA[' + text + b"]]></failure></testcase></testsuite>"
    [case] = read(content)
    assert (case.output[:5], case.output[-4:]) == ("first", "last")
    assert len(case.output) <= junit.KEPT_OUTPUT_CHARACTERS


TAGS = {Outcome.PASSED: "system-out", Outcome.SKIPPED: "skipped", Outcome.FAILED: "failure", Outcome.ERRORED: "error"}
names = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(names, st.sampled_from(Outcome), st.booleans())), st.floats(0, 1, exclude_max=True))
def test_what_is_written_is_read_and_no_part_of_it_is(read, written, share):
    root = parent = ElementTree.Element("testsuites")
    for name, outcome, nest in written:
        parent = ElementTree.SubElement(parent, "testsuite") if nest else parent
        ElementTree.SubElement(ElementTree.SubElement(parent, "testcase", name=name), TAGS[outcome])
    content = ElementTree.tostring(root, encoding="utf-8")
    assert [(case.name, case.outcome) for case in read(content)] == [row[:2] for row in written]
    with pytest.raises(UnreadableReportError):
        read(content[: int(len(content) * share)])


@settings(derandomize=True, max_examples=30, deadline=None)
@given(cases=st.lists(st.builds(Case, st.text(), st.text(), st.sampled_from(Outcome), st.floats(0, 9), st.text())))
def test_stored_cases_come_back(tmp_path_factory, cases):
    folder = tmp_path_factory.mktemp("cases")
    assert load_cases(folder) == []
    save_cases(folder, cases)
    assert load_cases(folder) == cases
