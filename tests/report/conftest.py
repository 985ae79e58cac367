import shutil

import pytest
import report_samples
from playwright.sync_api import sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def story(tmp_path):
    return report_samples.story(tmp_path / "my project")


@pytest.fixture
def model(tmp_path):
    return report_samples.File(tmp_path / "model.py", report_samples.SOURCE)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report offline. The test fails if the page raises an error or asks for another file."""
    context = browser.new_context(viewport={"width": 1280, "height": 800}, offline=True)
    page, path, faults = context.new_page(), tmp_path / "the page.html", []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.partition("#")[0] == path.as_uri() or faults.append(request.url))

    def open_page(report, address=""):
        path.write_text(report, encoding="utf-8") if isinstance(report, str) else report.save(path)
        page.goto("about:blank")
        page.goto(path.as_uri() + address)
        return page

    yield open_page
    context.close()
    assert faults == []
