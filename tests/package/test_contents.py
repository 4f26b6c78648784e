import subprocess
import tarfile
import zipfile

import pytest

from tests.support.processes import REPOSITORY

pytestmark = pytest.mark.package


@pytest.fixture
def tracked():
    command = ["git", "ls-files", "django_agents"]
    return set(subprocess.check_output(command, cwd=REPOSITORY, text=True).splitlines())


def test_the_wheel_holds_the_tracked_files_of_the_app_and_nothing_else(built, tracked):
    with zipfile.ZipFile(built.wheel) as wheel:
        names = set(wheel.namelist())
    about = {name for name in names if ".dist-info/" in name}

    assert names - about == tracked
    assert {name.partition("/")[2] for name in about} == {
        "METADATA",
        "RECORD",
        "WHEEL",
        "entry_points.txt",
        "licenses/LICENSE",
    }
    assert {name.removeprefix("django_agents/") for name in names} >= {
        "migrations/0001_initial.py",
        "py.typed",
        "static/django_agents/agents.js",
        "templates/django_agents/approvals/decision.html",
    }


def test_the_sdist_holds_the_same_and_what_builds_it(built, tracked):
    with tarfile.open(built.sdist) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}

    # Hatch always adds .gitignore, which it reads to build the wheel.
    assert names == tracked | {".gitignore", "LICENSE", "PKG-INFO", "README.md", "pyproject.toml"}
