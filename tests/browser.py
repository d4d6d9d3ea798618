"""Open a report in headless Chromium. Tests that do so are skipped where there is none."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pytest


@dataclass
class Visit:
    text: str = ""
    headings: list[str] = field(default_factory=list)
    figures: list[str] = field(default_factory=list)
    """The captions of the images that the browser could draw."""
    errors: list[str] = field(default_factory=list)
    requests: list[str] = field(default_factory=list)
    """For anything but the page itself. They are recorded, and never sent."""


def open_report(path: Path, screenshot: Path | None = None) -> Visit:
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if browser_path is None:
        pytest.skip("Chromium is not installed")
    api = pytest.importorskip("playwright.sync_api")
    address, visit = Path(path).resolve().as_uri(), Visit()
    with api.sync_playwright() as playwright, playwright.chromium.launch(executable_path=browser_path) as browser:
        page = browser.new_page(viewport={"width": 1000, "height": 800}, offline=True)
        page.on("console", lambda message: message.type == "error" and visit.errors.append(message.text))
        page.on("pageerror", lambda error: visit.errors.append(str(error)))
        page.on("request", lambda request: request.url != address and visit.requests.append(request.url))
        page.goto(address)
        visit.text = page.inner_text("body")
        visit.headings = page.locator("h1, h2").all_inner_texts()
        images = page.evaluate("[...document.images].map(image => [image.alt, image.naturalWidth])")
        visit.figures = [caption for caption, width in images if width]
        visit.errors += [f"broken image: {caption}" for caption, width in images if not width]
        if screenshot:
            page.screenshot(path=screenshot, full_page=True)
    return visit


def check_report(path: Path, figures: int = 1) -> Visit:
    """Assert that the page shows at least so many figures, with no error and no request."""
    visit = open_report(path)
    assert len(visit.figures) >= figures
    assert visit.errors == []
    assert visit.requests == []
    return visit
