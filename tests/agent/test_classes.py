import inspect

import pytest
from django.template import Context, Template

import django_agents
from django_agents import Agent, AgentsError, LimitExceeded
from django_agents.core import registry
from tests.agent.probes import KitProbe

pytestmark = pytest.mark.usefixtures("own_classes")


def test_a_handle_needs_no_database_and_is_named_default():
    assert KitProbe().name == "default"
    assert {KitProbe("7"), KitProbe(7)} == {KitProbe("7")}
    assert KitProbe("a") != KitProbe("A")


@pytest.mark.parametrize(
    ("name", "error", "words"),
    [
        ("", ValueError, "is empty"),
        ("x" * 201, LimitExceeded, "limit of 200 characters"),
        (None, TypeError, "must be text"),
    ],
)
def test_an_unusable_name_is_refused(name, error, words):
    with pytest.raises(error, match=words):
        KitProbe(name)


def test_the_base_class_is_not_an_agent():
    with pytest.raises(AgentsError, match="subclass"):
        Agent()


@pytest.mark.parametrize(
    "attribute",
    [
        {"concurrency": 0},
        {"retry": 3},
        {"timeout": "1 month"},
        {"hung_timeout": 0},
        {"priority": 101},
        {"queue_name": ""},
        {"initial_state": {"seen": set()}},
    ],
    ids=lambda attribute: next(iter(attribute)),
)
def test_a_bad_class_attribute_is_refused_by_name_where_it_is_written(attribute):
    with pytest.raises(AgentsError, match=f"Faulty.{next(iter(attribute))}"):
        type("Faulty", (Agent,), attribute)
    assert registry.agents.find("Faulty") is None


def test_a_label_keeps_state_and_work_across_a_rename(agents):
    class Store(Agent):
        def restock(self):
            raise AssertionError("The old code ran.")

    Store().set_state({"stock": 1})
    Store().queue("restock")

    class Shop(Agent, label="Store"):
        def restock(self):
            self.set_state({"stock": self.state["stock"] + 1})

    agents.drain()
    assert Shop().state == {"stock": 2}
    assert list(registry.agents.clashes()) == ["Store"]


def test_names_that_differ_in_any_way_are_separate_instances(agents, probe):
    names = ["Order-A", "order-a", "order-a ", "örder-a", "a\0b", "a\ud800", "<script>", "x" * 200]
    for number, name in enumerate(names):
        KitProbe(name).set_state(number)
        KitProbe(name).schedule(60, "act", number, key="same")
    assert [KitProbe(name).state for name in names] == list(range(len(names)))
    assert [KitProbe(name).get_schedules().get().agent_name for name in names] == names


def test_a_template_cannot_destroy_or_reset_an_agent(db, probe):
    probe.set_state({"count": 5})
    template = Template("{{ a.destroy }}{{ a.reset_state }}{{ a.state.count }}")
    assert template.render(Context({"a": probe})) == "5"


def test_every_method_that_queries_has_an_async_twin():
    lazy = {"edit_state", "keep_alive", "listen", "get_schedules", "get_workflows", "get_fibers"}
    methods = {name: value for name, value in vars(Agent).items() if inspect.isfunction(value)}
    twins = {name for name, value in methods.items() if inspect.iscoroutinefunction(value)}
    plain = {name for name in methods.keys() - twins - lazy if not name.startswith("_")}
    assert {f"a{name}" for name in plain} == twins


def test_every_public_name_imports():
    assert all(getattr(django_agents, name) is not None for name in django_agents.__all__)
