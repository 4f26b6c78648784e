"""tests/compatibility checks that the reference lists every exported name, and no other."""

import inspect
import re

import pytest
from django.db.models import Model

import django_agents
from django_agents import models
from docs.tools import reference


def test_the_page_is_up_to_date():
    is_current = reference.PAGE.read_text() == reference.render()
    assert is_current, "Run `make reference`."


def test_the_page_mentions_no_private_name():
    assert re.findall(r"\b_[A-Za-z]\w*", reference.PAGE.read_text()) == []


@pytest.mark.parametrize("name", ["Agent", "Connection", "Step", "Workflow"])
def test_every_member_of_a_class_that_users_work_with_is_described(name):
    section = re.search(rf"(?s)\n### {name}\n.*?\n###? ", reference.PAGE.read_text())[0]
    members = {member for member in dir(getattr(django_agents, name)) if member[0] != "_"}
    assert members - set(re.findall(r"\w+", section)) == set()


@pytest.mark.parametrize(
    ("variable", "name"),
    [
        ("run", "WorkflowRun"),
        ("approval", "Approval"),
        ("fiber", "Fiber"),
        ("schedule", "Schedule"),
    ],
)
def test_what_the_manual_reads_from_a_model_is_in_the_reference(variable, name):
    pages = [*reference.ROOT.glob("docs/*.md"), *reference.ROOT.glob("docs/re*/*.md")]
    manual = "".join(page.read_text() for page in pages)
    used = set(re.findall(rf"\b{variable}\.([a-z]\w+)", manual))
    own = set(dir(getattr(models, name))) - set(dir(Model))
    section = re.search(rf"(?s)\n### {name}\n.*?\n###? ", reference.PAGE.read_text())[0]
    assert used & own - set(re.findall(rf"(?:`|{name}\.)(\w+)", section)) == set()


@pytest.mark.parametrize("name", models.__all__)
def test_a_model_has_the_attributes_that_its_docstring_lists(name):
    model = getattr(models, name)
    listed = re.findall(r"(?m)^    (\w+): ", inspect.getdoc(model))
    assert listed
    assert [attribute for attribute in listed if not hasattr(model, attribute)] == []
