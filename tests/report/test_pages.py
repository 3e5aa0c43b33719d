"""The pages in headless Chromium. Every test also fails on a console message or on a request for anything."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from orchestrator.report import grid
from orchestrator.results import record
from orchestrator.results.cases import Case, Outcome
from orchestrator.results.record import Evidence, Status, StepRecord
from tests.report.browsing import rows, visit
from tests.report.sample_runs import FIRST_NIGHT, add_entry, finish, logged_phase, new_run, phase
from tests.support.waiting import wait_until

HOSTILE = "</script><!--<script><img src=x onerror=alert(1)>\"'&amp;{{7*7}} #a=b&q=%41+ 显存不足"
SOFTMAX = "smoke: test_ops.test_softmax[f16-1024]"
PHONE = {"width": 360, "height": 740}


def test_the_first_screen_says_what_broke_what_is_new_and_what_changed(page, mixed):
    visit(page, mixed)
    expect(page.locator(".answer strong")).to_have_text(["2 of 7 broken", "3 new failures", "Changed on hygon-gfx936"])
    results = ["✕failed"] * 2 + ["◐built only"] + ["✓passed"] * 4 + ["–not affected"]
    expect(page.locator(".entries .badge")).to_have_text(results)
    expect(page.locator(".entries .badge.good")).to_have_count(4)
    expect(page.locator(".entries tr", has_text="cpu-gcc")).to_contain_text("host toolchain")
    expect(page.locator(".news").first).to_contain_text("hipcc 25.04.1 → hipcc 25.04.2")
    expect(page.locator("[id='at=failures'] pre").first).to_contain_text("undeclared identifier")


def test_filters_and_search_are_kept_in_the_address(page, mixed):
    visit(page, mixed)
    for name, total in (("Failing", 3), ("Skipped everywhere", 6), ("Differs", 99)):
        page.locator("#filters button", has_text=name).click()
        expect(page.locator("#shown")).to_contain_text(f"of {total} shown")
    page.locator("#more").click()
    expect(rows(page)).to_have_count(99)
    page.locator("#search").fill("SOFTMAX exceeds")
    expect(rows(page)).to_have_count(3)
    rows(page).first.click()
    address = page.url
    page.goto("about:blank")
    visit(page, address)
    expect(rows(page)).to_have_count(3)
    expect(page.locator("#search")).to_have_value("SOFTMAX exceeds")
    expect(page.locator("#filters [aria-pressed=true]")).to_contain_text("Differs")
    expect(page.locator(".detail pre")).to_be_in_viewport()


def test_links_lead_to_tests_groups_and_entries_and_back(page, mixed):
    visit(page, f"{mixed}#group=__proto__")
    page.locator(".news a", has_text=SOFTMAX).click()
    expect(page.locator(".detail")).to_contain_text("failed on hygon-gfx936")
    page.locator("#filters button", has_text="Skipped").click()
    page.locator(".entries a", has_text="metax").click()
    expect(page.locator(".entry[open] .command")).to_contain_text("samebuild run metax-xcore1000")
    expect(page.locator(".entry[open] pre.log")).to_be_in_viewport()
    assert "show=skipped" in page.url
    page.get_by_text("Show 3 tests in the grid").click()
    expect(rows(page)).to_have_count(3)
    page.go_back()
    expect(page.locator("#shown")).to_have_text("6 of 6 shown")


def test_the_keyboard_is_enough(page, mixed):
    visit(page, mixed)
    page.keyboard.press("/")
    page.keyboard.type("f16-1024] softmax")
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.locator(".test-row button:focus").count():
            break
    page.keyboard.press("Enter")
    expect(page.locator("[aria-expanded=true]")).to_have_text(SOFTMAX)


@pytest.mark.parametrize("compressed", [False, True])
def test_hostile_text_stays_text(page, render, tmp_path, monkeypatch, compressed):
    monkeypatch.setattr(grid, "COMPRESS_FROM_CHARACTERS", 0 if compressed else 10**9)
    for night, outcome in enumerate((Outcome.PASSED, Outcome.FAILED)):
        stored = new_run(tmp_path, night, command=HOSTILE, host=HOSTILE)
        broken = logged_phase(stored, HOSTILE, "test", f"\x1b[1;31m{HOSTILE}\x1b[0m", ok=False)
        odd = phase("load", log="javascript:alert(1)")
        (stored.folder / odd.log).write_text(HOSTILE)
        cases = [Case("", HOSTILE, outcome, 0, HOSTILE, HOSTILE), Case("", "__proto__", Outcome.SKIPPED, 0, HOSTILE)]
        artifacts = {"<img src=x>.so": outcome.encode()}
        add_entry(stored, HOSTILE, cases=cases, phases=[odd, broken], reason=HOSTILE, artifacts=artifacts)
        address = render(finish(stored))
    visit(page, address)
    page.locator(".news .names a").click()
    assert page.locator("[aria-expanded=true]").text_content() == HOSTILE
    assert page.locator(".detail pre").text_content() == HOSTILE
    assert page.locator("img, a[href^='javascript:']").count() == 0
    page.get_by_role("link", name="History").click()
    assert page.locator(".runs tbody th").text_content() == HOSTILE
    assert page.locator("img").count() == 0
    page.locator("a.cell").last.click()
    expect(page.locator(".entry[open] pre.log")).to_have_text(HOSTILE)
    page.get_by_role("link", name="full log").click()
    assert page.locator("#L1").text_content() == f"1{HOSTILE}"
    assert page.locator("img").count() == 0


def test_absent_and_namesake_tests_have_their_own_cells(page, render, tmp_path):
    stored = new_run(tmp_path)
    twins = [Case("", "twin", Outcome.FAILED), Case("", "twin", Outcome.PASSED), Case("", "twin (2)", Outcome.SKIPPED)]
    add_entry(stored, "a", cases=[*twins, Case("gpu", "only", Outcome.PASSED)])
    add_entry(stored, "b", cases=twins[:1])
    visit(page, render(finish(stored)))
    expect(page.locator(".test-row")).to_have_text(["twin✕✕", "twin (3)✓·", "twin (2)○·", "gpu: only✓·"])
    page.locator("#filters button", has_text="Differs").click()
    expect(rows(page)).to_have_text(["twin (3)", "twin (2)"])


@pytest.mark.parametrize(
    ("run", "entry", "answer"),
    [
        ({"finished": False}, {"status": Status.CANCELLED}, "Unfinished"),
        ({"interrupted": True}, {"status": Status.CANCELLED}, "Interrupted"),
        ({}, {"status": Status.BUILT, "incomplete": True}, "Incomplete: 0 of 1 passed"),
        ({}, {"status": Status.BUILT}, "1 of 1 built, none tested"),
        ({}, {"status": Status.SKIPPED, "affected": False}, "Nothing ran"),
    ],
)
def test_nothing_is_green_when_nothing_passed(page, render, tmp_path, run, entry, answer):
    stored = new_run(tmp_path, **run)
    add_entry(stored, "a", evidence=Evidence.NONE, **entry)
    page.goto(render(finish(stored)))
    expect(page.locator(".answer strong").first).to_have_text(answer)
    assert page.locator("main .good").count() == 0


def test_the_history_shows_nights_unstable_tests_and_changed_artifacts(page, mixed):
    visit(page, mixed)
    page.get_by_role("link", name="History").click()
    expect(page.locator(".runs tr", has_text="amd").locator(".cell")).to_have_text(["✕", "✓", "✓", "✓", "✕", "✓≠"])
    expect(page.locator("#unstable tbody tr")).to_contain_text(["top_k"])
    page.locator("#search").fill("hygon")
    page.reload()
    expect(page.locator("#artifacts tbody tr:visible")).to_contain_text(["device-code"])
    expect(page.locator(".runs tbody tr:visible")).to_have_count(1)


def test_a_phone_needs_no_sideways_scrolling_and_dark_is_dark(page, mixed):
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    for address in (f"{mixed}#entry=hygon-gfx936", mixed.rsplit("/", 2)[0] + "/index.html"):
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        for link in page.locator("nav a").all():
            expect(link).to_be_in_viewport(ratio=1)
        expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")


def test_without_scripts_all_but_the_grid_is_there(browser, mixed):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(mixed)
        assert "2 of 7 broken" in page.inner_text("main")
        assert "greatest difference" in page.inner_text("main")


def test_failures_come_before_the_binaries(page, mixed):
    visit(page, mixed)
    sections = page.locator("section").evaluate_all("sections => sections.map(section => section.id)")
    assert sections[:5] == ["at=entries", "at=changes", "at=failures", "at=binaries", "at=tests"]


def test_a_crash_shows_beside_another_suites_failed_tests(page, render, tmp_path):
    cases = [Case("unit", "bad", Outcome.FAILED, message="off by one")]
    before = new_run(tmp_path, 0)
    add_entry(before, "a", cases=[*cases, Case("smoke", "good", Outcome.PASSED)])
    finish(before)
    stored = new_run(tmp_path, 1)
    crash = logged_phase(stored, "a", "test:smoke", "starting\nSegmentation fault\n", ok=False, exit_code=139)
    entry = add_entry(stored, "a", cases=cases, phases=[crash])
    entry.suites.append(record.Suite(name="smoke", ok=False, reason="test:smoke crashed"))
    visit(page, render(finish(stored)))
    expect(page.locator(".answer.bad strong")).to_have_text(["1 of 1 broken", "1 entry newly broken"])
    expect(page.locator("[id='at=changes'] dd").first).to_have_text("test:smoke crashed")
    expect(page.locator("[id='at=failures'] summary")).to_contain_text(["test:smoke crashed", "off by one"])
    expect(page.locator("[id='at=failures'] pre.log")).to_contain_text("Segmentation fault")


@pytest.mark.parametrize(
    ("source", "given", "command", "caveat"),
    [
        ({"commit": "c" * 40}, "", " --ref cccccccccccc", ""),
        ({"commit": "c" * 40, "dirty": True}, "", " --ref cccccccccccc", "uncommitted changes"),
        ({"commit": "c" * 40}, " --ref cccccccccccc", " --ref cccccccccccc", ""),
        ({}, "", "", "no one commit"),
    ],
)
def test_the_command_that_repeats_an_entry_names_its_commit(page, render, tmp_path, source, given, command, caveat):
    stored = new_run(tmp_path, source=record.Source(digest="1", **source))
    add_entry(stored, "a", repeat_command=f"samebuild run a{given}")
    page.goto(f"{render(finish(stored))}#entry=a")
    page.get_by_role("button", name="Copy").click()
    assert page.evaluate("String(getSelection())").strip() == f"samebuild run a{command}"
    note = page.locator("h4", has_text="Repeat it").locator("small").text_content()
    assert caveat in note if caveat else not note


def test_steps_show_their_hosts_shards_leases_and_reasons(page, render, tmp_path):
    stored = new_run(tmp_path, against="main")
    lease = record.Lease(
        devices=["GPU-0"], waited_seconds=30, held_seconds=60, acquired_at=FIRST_NIGHT + 40, count_proof="saw 1"
    )
    done = {"ok": True, "started_at": FIRST_NIGHT}
    steps = [
        StepRecord(name="setup", host="builder", reused=True, made_at=FIRST_NIGHT - 7200, **done),
        StepRecord(name="build", host="builder", why="k.cu changed", advice="narrow `inputs.build`", **done),
        StepRecord(name="test", shard=0, host="gpu-1", lease=lease, **done),
        StepRecord(name="test", shard=1, host="gpu-2", lease=replace(lease, devices=["GPU-4", "GPU-5"]), **done),
    ]
    shard = phase("test", started_at=FIRST_NIGHT + 40, seconds=60)
    add_entry(stored, "a", steps=steps, lease=lease, phases=[phase("build", seconds=10), shard, shard], seconds=100)
    page.goto(f"{render(finish(stored))}#entry=a")
    expect(page.locator(".entries")).to_contain_text("built on builder; tested on gpu-1, gpu-2")
    expect(page.locator(".figures")).to_contain_text("GPU time3m 00s")
    expect(page.locator(".steps tbody tr")).to_contain_text(
        ["reused2h 00m old", "k.cu changednarrow `inputs.build`", "shard 0", "gpu-2GPU-4, GPU-5"]
    )
    expect(page.locator(".entry h4", has_text="Lease")).to_contain_text(["shard 0", "shard 1"])
    expect(page.locator(".entry .facts").first).to_contain_text("waited 30s, held 1m 00s")
    expect(page.locator(".lane")).to_have_count(2)
    for lane in page.locator(".lane").all():
        wait, held, test = (lane.locator(kind).bounding_box() for kind in (".wait", ".lease", ".test"))
        assert wait["x"] + wait["width"] == pytest.approx(held["x"], abs=1)
        assert (held["x"], held["width"]) == pytest.approx((test["x"], test["width"]), abs=1)


def test_a_killed_run_shows_what_finished_and_where_the_rest_stopped(page, project):
    builds = {"done": "true", "stuck": "echo half way; sleep 600"}
    entries = [{"name": name, "image": "host", "build": build} for name, build in builds.items()]
    project.matrix({"entries": entries})
    process, latest = project.start("run", "all", "-j", "2"), project.path / "reports/latest"
    log = latest / "entries/stuck/build.log"
    wait_until(lambda: log.exists() and log.read_text() and '"status": "built"' in (latest / "run.json").read_text())
    process.kill()
    process.wait()
    assert project.samebuild("report").returncode == 0

    page.goto((latest / "index.html").as_uri())
    expect(page.get_by_role("alert")).to_contain_text("it was killed")
    expect(page.locator(".entries .badge")).to_have_text(["?no result", "◐built only"])
    page.locator(".entries").get_by_role("link", name="stuck").click()
    page.locator(".entry[open]").get_by_role("link", name="build.log").click()
    expect(page.locator(":target")).to_have_text("1half way")
    page.go_back()
    page.get_by_role("link", name="History").click()
    expect(page.locator(".runs .run")).to_contain_text("partial")


def test_a_lease_shows_in_a_run_without_steps(page, mixed):
    visit(page, f"{mixed}#entry=hygon-gfx936")
    expect(page.locator(".entry[open]")).to_contain_text("waited 31s, held 1m 23s")
    expect(page.locator(".lane .lease")).to_have_count(4)


def test_unstable_tests_are_told_from_those_that_always_fail(page, render, tmp_path):
    stored = new_run(tmp_path)
    repetitions = [record.Repetition(test=test, failures=n, rounds=8) for test, n in (("wobbly", 3), ("bad", 8))]
    add_entry(stored, "a", cases=[Case("", each.test, Outcome.FAILED) for each in repetitions], repetitions=repetitions)
    visit(page, f"{render(finish(stored))}#entry=a")
    expect(page.locator(".entries")).to_contain_text("1 unstable test")
    expect(page.locator(".entry dt.ink")).to_have_text(["unstable", "always fails"])
    page.get_by_role("link", name="History").click()
    expect(page.locator("#unstable tbody tr")).to_contain_text(["failed 3 of 8 rounds"])
    page.locator("#unstable tbody a").click()
    expect(page.locator("[aria-expanded=true]")).to_have_text("wobbly")


@pytest.fixture(scope="module")
def forty(tmp_path_factory, render):
    """Forty entries over twelve runs. In the last, one test breaks on all of them."""
    reports = tmp_path_factory.mktemp("forty")
    for night in range(12):
        stored = new_run(reports, night)
        cases = [Case("", f"test_{n}", Outcome.PASSED) for n in range(80 if night > 9 else 1)]
        cases[0] = cases[0]._replace(outcome=Outcome.FAILED if night == 11 else Outcome.PASSED)
        for number in range(40):
            add_entry(stored, f"vendor-{number}-release-cuda12", cases=cases)
        finish(stored)
    return render(stored)


@pytest.mark.parametrize("screen", [{"width": 1280, "height": 720}, PHONE], ids=["desktop", "phone"])
def test_forty_entries_stay_in_reach(page, forty, screen):
    page.set_viewport_size(screen)
    visit(page, f"{forty}#rows=80")
    expect(page.locator("[id='at=changes'] article")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]
    cell = page.locator(".test-row").last.locator("td").last
    cell.scroll_into_view_if_needed()
    heading = page.locator(".grid thead th").last
    for part in (heading, rows(page).last, cell):
        expect(part).to_be_in_viewport(ratio=0.99)
    assert heading.bounding_box()["x"] == pytest.approx(cell.bounding_box()["x"], abs=1)
    assert heading.bounding_box()["y"] >= page.locator(".top").bounding_box()["height"] - 1

    page.get_by_role("link", name="History").click()
    last_row = page.locator(".runs tbody tr").last
    last_row.evaluate("row => scrollTo(0, row.offsetTop - 400)")
    newest = last_row.locator(".cell").all()[-8:]
    for part in (*newest, last_row.locator("th"), page.locator(".runs .run").last, *last_row.locator(".trend").all()):
        expect(part).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]
