"""`django-admin startproject`, with none of the optional packages."""

import pytest

from tests.projects.visitor import take_a_refund_through_approval


@pytest.fixture(scope="module")
def project(new_project):
    project = new_project()
    project.startproject()
    project.migrate()
    project.serve()
    return project


def test_a_refund_is_paid_once_it_is_approved(project):
    worker = project.start_worker()
    take_a_refund_through_approval(project.url)
    assert "Traceback" not in worker.output
