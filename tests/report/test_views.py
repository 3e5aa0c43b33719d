"""What a reader has searched, filtered and opened survives a reload and the back button."""

import pytest
from playwright.sync_api import expect

from orchestrator.results.cases import Case, Outcome
from tests.report.browsing import rows, visit, wait_for_grid
from tests.report.sample_runs import add_entry, finish, new_run


def test_the_history_agrees_with_its_search_box_after_going_back(page, mixed, served):
    page.goto(served(mixed.rsplit("/", 2)[0] + "/index.html"))
    shown = page.locator(".runs tbody tr:visible")
    page.locator("#search").press_sequentially("hygon")
    page.get_by_role("link", name="Artifacts").click()
    shown.locator(".cell").last.click()
    wait_for_grid(page)
    page.go_back()
    expect(page.locator("#search")).to_have_value("hygon")
    expect(shown).to_have_count(1)
    page.go_back()
    page.go_back()
    expect(page.locator("#search")).to_have_value("")
    expect(shown).to_have_count(8)


def test_a_reload_keeps_more_rows_what_is_open_and_the_place(page, mixed, served):
    visit(page, served(mixed))
    for name in ("cpu-gcc", "amd-gfx942"):
        page.locator(".entry > summary", has_text=name).click()
    page.locator("#failure-1 > summary").click()
    page.locator("#skip-1 > summary").click()
    page.locator("#more").click()
    for position in (60, 65):
        rows(page).nth(position).click()

    def view():
        return [
            page.locator(part).all_text_contents() for part in ("[aria-expanded=true]", "[open] > summary", "#shown")
        ]

    before = view()
    assert len(before[0]) == 2
    page.reload()
    wait_for_grid(page)
    assert view() == before
    expect(rows(page).nth(65)).to_be_in_viewport()


def test_going_back_undoes_one_filter_or_search(page, mixed):
    visit(page, mixed)
    for name in ("Failing", "Skipped everywhere"):
        page.locator("#filters button", has_text=name).click()
    page.locator("#search").press_sequentially("8192")
    for search, shown in (("8192", 1), ("", 6), ("", 3)):
        expect(rows(page)).to_have_count(shown)
        expect(page.locator("#search")).to_have_value(search)
        page.go_back()
    expect(page.locator("#filters [aria-pressed=true]")).to_contain_text("All")


@pytest.fixture(scope="module")
def escaped(tmp_path_factory, render):
    reports = tmp_path_factory.mktemp("escaped")
    for night, outcome in enumerate((Outcome.PASSED, Outcome.SKIPPED)):
        stored = new_run(reports, night)
        names = [r"test_font[\u7c97\u4f53]", r"test_font[caf\xe9]", r"test_font[\U0001f600]"]
        cases = [Case("", name, Outcome.PASSED) for name in names]
        add_entry(stored, "a", cases=[*cases, Case("", "bad", Outcome.FAILED), Case("", "fickle", outcome)])
        finish(stored)
    return render(stored)


def test_a_filter_gives_way_to_a_test_that_it_would_hide(page, escaped):
    visit(page, escaped)
    page.locator("#filters button", has_text="Failing").click()
    page.locator(".news a", has_text="fickle").click()
    expect(page.locator(".detail")).to_contain_text("skipped on a")
    expect(page.locator("#filters [aria-pressed=true]")).to_contain_text("All")
    page.go_back()
    expect(rows(page)).to_have_text(["bad"])


def test_text_is_found_as_typed_and_as_pytest_escapes_it(page, escaped):
    visit(page, escaped)
    for query, found in (("粗", r"\u7c97"), ("CAFÉ", r"\xe9"), ("😀", r"\U0001f600"), (r"\u4f53", "粗体")):
        page.locator("#search").fill(query)
        expect(page.locator(".test-row")).to_have_count(1)
        expect(page.locator(".test-row")).to_contain_text(found)
