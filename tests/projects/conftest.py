"""A file here is one project. Its fixtures last for the file, so its tests can share it."""

import subprocess

import pytest

from tests.projects.project import UV, Project
from tests.support.processes import REPOSITORY
from tests.support.servers import PostgreSQL, Redis

PROJECTS = pytest.StashKey[list[Project]]()


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([*UV, "build", "--wheel", "--out-dir", folder, REPOSITORY], check=True)
    [wheel] = folder.glob("*.whl")
    return wheel


@pytest.fixture(scope="module")
def new_project(request, wheel, tmp_path_factory):
    """`new_project("wagtail", extras="tasks", python="newest")` installs those, and the wheel."""
    projects = request.node.stash[PROJECTS] = []

    def new_project(*requirements, extras="", **options):
        package = f"{wheel}[{extras}]" if extras else wheel
        home = tmp_path_factory.mktemp(request.path.stem)
        projects.append(Project(home, package, *requirements, **options))
        return projects[-1]

    yield new_project
    for process in processes_of(request.node):
        process.kill()


@pytest.fixture(autouse=True)
def _end_the_processes_of_the_test(request):
    """Those that a fixture of the whole file has started go on."""
    shared = processes_of(request.node)
    yield
    for process in processes_of(request.node):
        if process not in shared:
            process.kill()


@pytest.fixture(scope="module")
def postgresql():
    with PostgreSQL() as server:
        yield server


@pytest.fixture(scope="module")
def redis():
    with Redis() as server:
        yield server


def processes_of(node):
    projects = node.getparent(pytest.Module).stash.get(PROJECTS, [])
    return [process for project in projects for process in project.processes.started]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show what the projects of a failed test have printed."""
    report = yield
    if report.failed:
        for process in processes_of(item):
            if process.output:
                report.sections.append((" ".join(process.command), process.output[-5_000:]))
    return report
