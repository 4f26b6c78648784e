"""Each way of installing, followed by the manual's own commands and code."""

import pytest

from tests.package.reader import PASSWORD, USERNAME
from tests.support.processes import REPOSITORY

pytestmark = [pytest.mark.package, pytest.mark.timeout(600)]


def sign_in(tab, url):
    tab.goto(url)
    tab.get_by_label("Username").fill(USERNAME)
    tab.get_by_label("Password:").fill(PASSWORD)
    tab.get_by_role("button", name="Log in").click()
    tab.wait_for_url(url)


def follow_the_readme(reader, tab):
    reader.follow("In your project")
    reader.worker.wait_for_output("waits for")
    assert "Refunded" not in reader.worker.output

    sign_in(tab, reader.link("In your project"))
    tab.get_by_role("link", name="Refund order 7").click()
    tab.get_by_role("button", name="Approve").click()

    reader.worker.wait_for_output("on_workflow_complete done")
    assert reader.worker.output.count("Holding order 7") == 1
    assert reader.worker.output.count("Refunded order 7") == 1
    assert "Traceback" not in reader.worker.output
    assert str(REPOSITORY) not in reader.run(
        "python", "-c", "import django_agents as a; print(a.__file__)"
    )


def test_the_readme_works_from_the_wheel_on_the_oldest_python(new_reader, built, tab):
    reader = new_reader(page="README.md", python="oldest", package=built.wheel)
    follow_the_readme(reader, tab)
    assert reader.run("django-admin", "--version").startswith("5.2")


@pytest.mark.exhaustive
def test_the_readme_works_from_the_git_url_on_the_newest_python(new_reader, tab):
    """This installs what is committed, not what is in the working copy."""
    reader = new_reader(page="README.md", python="newest", package=f"git+{REPOSITORY.as_uri()}")
    follow_the_readme(reader, tab)
    assert reader.run("django-admin", "--version").startswith("6.")


def test_the_tutorial_works_from_the_sdist(new_reader, built, tab, expect):
    reader = new_reader(page="docs/tutorial.md", python="newest", package=built.sdist)
    for heading in ("1.", "2.", "3."):
        reader.follow(heading)
    reader.worker.wait_for_output("waits for")

    reader.follow("4.")
    sign_in(tab, reader.link("4."))
    expect(tab.get_by_role("status")).to_have_text("Waiting")
    expect(tab.get_by_role("progressbar")).to_have_js_property("value", 0.5)

    reader.worker.kill()
    admin = tab.context.new_page()
    admin.goto(reader.link("5."))
    admin.get_by_role("link", name="Pay for a taxi").click()
    admin.get_by_label("Amount").fill("35")
    admin.get_by_role("button", name="Approve").click()
    reader.follow("5.")
    expect(tab.get_by_role("progressbar")).to_have_js_property("value", 1)
    assert "Checking the receipt" not in reader.worker.output

    output = reader.follow("6.")
    assert "Ran 2 tests" in output
    assert "Traceback" not in output
    assert "is gone" not in output
