import re
from html import unescape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from orchestrator.report import log_page
from orchestrator.report.colours import Pen, coloured
from orchestrator.results import logs
from orchestrator.results.cases import Case, Outcome
from orchestrator.results.record import Counts, Status, Suite
from tests.report.browsing import rows, visit
from tests.report.sample_runs import add_entry, finish, logged_phase, new_run, phase

ERROR = "\x1b[1mk.cu:7:\x1b[0m \x1b[1;31merror:\x1b[0m 显存不足 <T>\n"


def broken_build(reports, log):
    stored = new_run(reports)
    add_entry(stored, "a", status=Status.FAILED, phases=[logged_phase(stored, "a", "build", log, ok=False)])
    return finish(stored)


def test_the_full_log_opens_as_a_page_at_its_first_error(page, render, served, tmp_path):
    long_line = f"g++ {'-Iinclude ' * 40}\n"
    page.goto(served(render(broken_build(tmp_path, long_line * 600 + ERROR + long_line * 1400))))
    page.get_by_role("link", name="full log, line 601").first.click()
    line = page.locator("#L601")
    expect(line).to_be_in_viewport()
    expect(line).to_have_text("601k.cu:7: error: 显存不足 <T>")
    expect(line.get_by_text("error:")).to_have_css("color", "rgb(192, 36, 47)")
    address = page.url.partition("#")[0]
    page.locator("#L602 a").click()
    assert page.url == f"{address}#L602"
    for fragment, shown in (("", "#L601"), ("#L1900", "#L1900")):
        page.goto("about:blank")
        page.goto(address + fragment)
        expect(page.locator(shown)).to_be_in_viewport()
    page.locator("nav a").first.click()
    expect(page.locator(".entry[open]")).to_be_in_viewport()


def test_a_huge_log_shows_its_start_its_first_error_and_its_end(page, render, tmp_path, monkeypatch):
    monkeypatch.setattr(log_page, "SHOWN_LINES", 4000)
    stored = broken_build(tmp_path, "compiling\n" * 300_000 + ERROR + "waiting\n" * 300_000 + "the end")
    page.goto(render(stored))
    assert (stored.folder / "entries/a/build.log.html").stat().st_size < 200_000
    page.get_by_role("link", name="full log, line 300001").first.click()
    expect(page.locator("#L300001")).to_be_in_viewport()
    expect(page.locator(".gap")).to_have_count(2)
    page.locator("nav a", has_text="End").click()
    expect(page.locator("#L600002")).to_be_in_viewport()
    expect(page.locator("#L600002")).to_contain_text("the end")
    assert page.locator("nav a").last.evaluate("link => link.href") == (stored.folder / "entries/a/build.log").as_uri()


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("tests.test_ops.test_add[1.5-f16]", "___ test_add[1.5-f16] ___"),
        ("Runtime.Copy", "[ RUN      ] Runtime.Copy"),
        ("never_printed", "error: boom"),
    ],
)
def test_a_failed_test_leads_to_its_place_in_the_log(page, render, tmp_path, name, wanted):
    lines = ["test_ops.py::test_add[1.5-f16] F", "[ RUN      ] Runtime.CopyAsync", "error: boom"]
    lines += ["___ test_add[1.5-f16-x] ___", "___ test_add[1.5-f16] ___", "[ RUN      ] Runtime.Copy"]
    stored = new_run(tmp_path)
    failed = logged_phase(stored, "a", "test:unit", ("\n" * 100).join(lines), ok=False, exit_code=1)
    suites = [Suite(name="unit", ok=False, tests=Counts(failed=1), files=["entries/a/kept/bench 1.json"])]
    add_entry(stored, "a", cases=[Case("unit", name, Outcome.FAILED)], phases=[failed], suites=suites)
    visit(page, render(finish(stored)))
    rows(page).click()
    expect(page.locator(".detail a[download]")).to_have_attribute("href", "entries/a/kept/bench%201.json")
    page.locator(".detail").get_by_role("link", name="test-unit.log").click()
    expect(page.locator(":target")).to_contain_text(wanted)
    expect(page.locator(":target")).to_be_in_viewport()
    assert page.locator(":target").text_content().endswith(wanted)
    page.go_back()
    expect(page.locator(".detail")).to_be_in_viewport()


def test_a_log_that_is_gone_or_leads_outside_gets_no_page_and_no_link(render, tmp_path):
    stored = new_run(tmp_path / "reports")
    add_entry(stored, "a", phases=[phase(name, log=f"entries/a/{name}.log") for name in ("setup", "build")])
    (tmp_path / "private").write_text("not for the report")
    (stored.folder / "entries/a/build.log").symlink_to(tmp_path / "private")
    render(finish(stored))
    assert not list(tmp_path.rglob("*.log.html"))
    assert ".log" not in re.sub("<style>.*</style>", "", (stored.folder / "index.html").read_text(), flags=re.S)


@settings(max_examples=150)
@given(
    lines=st.lists(st.binary(max_size=5).map(lambda line: line.replace(b"\n", b"")), min_size=1, max_size=40),
    ending=st.sampled_from([b"\n", b"!"]),
    around=st.integers(1, 45),
    max_bytes=st.integers(64, 160),
    max_lines=st.integers(8, 30),
)
def test_every_line_of_an_excerpt_has_its_true_number(tmp_path_factory, lines, ending, around, max_bytes, max_lines):
    log = tmp_path_factory.getbasetemp() / "excerpt.log"
    log.write_bytes(b"\n".join(lines) + ending)
    whole = dict(enumerate([*lines[:-1], lines[-1] + ending.strip()], 1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logs, "_BLOCK_BYTES", 7)
        found = logs.excerpt(log, around_line=around, max_bytes=max_bytes, max_lines=max_lines)
    assert found.total_lines == len(whole)
    assert found.lines.items() <= whole.items()
    assert {1, min(around, len(whole)), len(whole)} <= set(found.lines)
    assert list(found.lines) == sorted(found.lines)
    assert len(found.lines) <= max_lines


def test_an_endless_line_is_cut(tmp_path):
    (tmp_path / "log").write_bytes(b"x" * 10_000)
    assert logs.excerpt(tmp_path / "log", around_line=1, max_bytes=400, max_lines=40) == ({1: b"x" * 50}, 1)


def test_colours_last_until_they_are_reset_and_a_progress_bar_shows_its_end():
    html, pen = coloured("10%\r\x1b[K99%\x1b[38;5;2m ok\x1b]8;;http://x\x1b\\\r", Pen())
    assert html == '99%<span style="color:var(--c2)"> ok</span>'
    assert coloured("on\x1b[39moff", pen) == ('<span style="color:var(--c2)">on</span>off', Pen())
    assert "rgb(1 2 3)" in coloured("\x1b[38;2;1;2;3mx", Pen())[0]


@given(st.lists(st.text('<>&"a粗') | st.text("0123458;:", max_size=12).map("\x1b[{}m".format)))
def test_colouring_keeps_the_text_and_adds_only_spans(pieces):
    html, _ = coloured("".join(pieces), Pen())
    text = re.sub(r'<span style="[\w\s:;,.()%-]*">|</span>', "", html)
    assert "<" not in text
    assert unescape(text) == "".join(piece for piece in pieces if not piece.startswith("\x1b"))
