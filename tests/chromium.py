"""The system's Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

# Subpixel antialiasing would add color fringes to the text in screenshots.
_LAUNCH_FLAGS = ["--disable-lcd-text"]


def find_chromium():
    executable_names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, executable_names)), None)


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_LAUNCH_FLAGS)
        yield browser
        browser.close()
