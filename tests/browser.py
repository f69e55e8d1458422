"""Fixtures for tests in Chromium."""

import os
import shutil

import pytest

# With these, Chromium makes no connections of its own.
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


def program(*names):
    """The path of the first of these programs. With none, a test is skipped, but fails in CI."""
    if (path := next(filter(None, map(shutil.which, names)), None)) is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"No {names[0]} on PATH")
    return path


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(params=[(390, 664), (1280, 720)], ids=["phone", "laptop"])
def screen(request):
    return dict(zip(["width", "height"], request.param))
