"""django-configurations, where only `manage.py` knows how to load the settings."""

import textwrap

import pytest

from tests.projects.visitor import Visitor, take_a_refund_through_approval
from tests.support import wait_until


@pytest.fixture(scope="module")
def project(new_project):
    project = new_project("django-configurations")
    project.startproject()
    plain = (project.folder / project.settings_file).read_text()
    project.write(project.settings_file, "from configurations import Configuration")
    project.configure(f"class Dev(Configuration):\n{textwrap.indent(plain, '    ')}")
    project.configure("class Berlin(Dev):\n    CURRENCY = 'euro'")
    project.write(
        "manage.py",
        """
        import os, sys

        if __name__ == "__main__":
            os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
            os.environ.setdefault("DJANGO_CONFIGURATION", "Dev")
            from configurations.management import execute_from_command_line

            execute_from_command_line(sys.argv)
        """,
    )
    project.append(
        "shop/agents.py",
        """
        from django.conf import settings

        class Printer(Agent):
            isolate = True

            def invoice(self, order):
                note(order, f"invoiced in {settings.CURRENCY}")
        """,
    )
    project.migrate()
    project.serve()
    return project


@pytest.mark.parametrize(("order", "option"), [(1, "--processes=1"), (2, "--processes=2")])
def test_children_get_the_configuration_of_the_command(project, order, option):
    worker = project.start_worker(option, "--configuration=Berlin")
    take_a_refund_through_approval(project.url, order)
    assert invoice(project, order + 100) == ["invoiced in euro"]
    assert "Traceback" not in worker.output


def test_a_worker_that_reloads_keeps_it(project):
    worker = project.start_worker("--reload", "--configuration=Berlin")
    take_a_refund_through_approval(project.url, 3)
    project.append("shop/agents.py", "print('Edited')")
    worker.wait_for_output("started", times=2)
    assert "Edited" in worker.output
    assert invoice(project, 103) == ["invoiced in euro"]
    assert "Traceback" not in worker.output


def invoice(project, order):
    project.shell(f"from shop.agents import Printer; Printer('a').queue('invoice', {order})")
    with Visitor(project.url) as visitor:
        return wait_until(lambda: visitor.ledger(order))
