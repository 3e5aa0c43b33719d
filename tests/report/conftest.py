"""Headless Chromium. A test that uses `page` also fails on a console message or on a request for anything."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from orchestrator.report.write import write_history, write_reports
from tests.needs import need
from tests.report.sample_runs import sample_nights

LEAN = ["--disable-gpu", "--disable-software-rasterizer", "--disable-site-isolation-trials"]


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=LEAN)


@pytest.fixture(scope="module")
def tab(browser):
    """A new one for each test would cost more than most tests do."""
    page, problems = browser.new_page(), []
    page.set_default_timeout(60_000)
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))
    return page, problems


@pytest.fixture
def page(tab):
    page, problems = tab
    problems.clear()
    page.goto("about:blank")
    page.set_viewport_size({"width": 1280, "height": 720})
    page.emulate_media(color_scheme="light")
    yield page
    assert problems == []


@pytest.fixture(scope="session")
def render(tmp_path_factory):
    """Writes a run's reports and the history, and returns the address of its page on disk."""
    cache = tmp_path_factory.mktemp("cache")

    def render(stored):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SAMEBUILD_CACHE_DIR", str(cache))
            write_reports(stored)
            write_history(stored.folder.parent)
        return (stored.folder / "index.html").as_uri()

    return render


@pytest.fixture(scope="session")
def mixed(tmp_path_factory, render):
    return [render(stored) for stored in sample_nights(tmp_path_factory.mktemp("reports"), 6)][-1]


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(params=["disk", "server"])
def served(request, tmp_path_factory):
    """Turns the address of a page on disk into the one that the test is to open."""
    if request.param == "disk":
        yield lambda address: address
        return
    root = tmp_path_factory.getbasetemp()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield lambda address: address.replace(root.as_uri(), f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
