"""The manual as MkDocs builds it."""

import subprocess
import sys

import pytest

from tests.support.processes import REPOSITORY

pytestmark = [pytest.mark.package, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    subprocess.run(command, cwd=REPOSITORY, check=True)
    return folder


def test_every_diagram_is_drawn_with_no_network(site, page, expect):
    page.context.set_offline(True)
    pages = [path for path in site.rglob("*.html") if 'class="mermaid"' in path.read_text()]
    assert site / "architecture.html" in pages
    for path in pages:
        page.goto(path.as_uri(), timeout=0)  # Mermaid is large. The test has its own limit.
        # The theme puts this in the place of the source, once Mermaid has drawn it.
        expect(page.locator("div.mermaid")).to_be_visible()
        expect(page.locator("pre.mermaid")).to_have_count(0)
