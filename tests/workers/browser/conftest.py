import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.commands import TIMEOUT_SECONDS
from tests.workers.service.conftest import redis, serve  # noqa: F401

# No name resolves, so the browser can reach nothing but the addresses that the tests give it.
FLAGS = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
# The page plays its clips from blobs. This lets a test read the one that a video shows.
KEEP_BLOBS = """
window.blobs = {};
const make = URL.createObjectURL;
URL.createObjectURL = (blob) => { const url = make(blob); blobs[url] = blob; return url; };
"""


@pytest.fixture
def shell(untracked_shell):
    return untracked_shell


@pytest.fixture(scope="module")
def browser():
    program = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    assert program, "these tests need Chromium on PATH; `make test` installs it"
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens an address as a new person, with no storage. A script's error fails the test."""
    errors = []

    def open_page(url, **options):
        page = browser.new_page(**options)
        page.set_default_timeout(TIMEOUT_SECONDS * 1000)
        page.on("pageerror", lambda error: errors.append(error))
        page.add_init_script(KEEP_BLOBS)
        page.goto(url)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert errors == []
