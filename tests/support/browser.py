import contextlib
import shutil

from django.db import connections

from tests.support.waiting import PATIENCE

NO_BACKGROUND_NETWORKING = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@contextlib.contextmanager
def chromium():
    # Imported late: `make test` does not install Playwright.
    from playwright.sync_api import expect, sync_playwright

    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    assert executable, "Browser tests need `chromium` on PATH."
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable, args=NO_BACKGROUND_NETWORKING
        )
        try:
            yield browser
        finally:
            # Django keeps separate connections while Playwright's event loop is running.
            connections.close_all()
            browser.close()
