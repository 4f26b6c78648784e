import pytest
from assistant.agents import Assistant
from django.contrib.auth.models import Group
from shop import services
from shop.samples import place_sample_order

from tests.support import model_server


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """The requests made to outside services, which answer at once."""
    calls = []
    monkeypatch.setattr(services, "call", lambda request, seconds: calls.append(request))
    return calls


@pytest.fixture
def order(db):
    """One teapot for €64.00, with 20 left in stock."""
    return place_sample_order()


@pytest.fixture
def staff_in(db, django_user_model):
    def create(group):
        user = django_user_model.objects.create_user(group.lower(), is_staff=True)
        user.groups.add(Group.objects.get_or_create(name=group)[0])
        return user

    return create


@pytest.fixture(scope="session")
def shared_server():
    """One URL for all tests, since a client for each takes longer than the test."""
    with model_server.serving() as server:
        yield server


@pytest.fixture
def model(shared_server, settings):
    shared_server.forget()
    for name, value in shared_server.environment.items():
        setattr(settings, name, value)
    return shared_server


@pytest.fixture
def assistant(agents, order):
    """That of the customer who placed `order`."""
    agents.declared_schedules = False
    return Assistant(str(order.customer_id))


@pytest.fixture
def ask(assistant, agents, model):
    """Ask, with the model's answers given, and let it run as far as it can. Returns the run."""

    def ask(question, *answers):
        model.will(*answers)
        assistant.ask(question)
        agents.advance("30 seconds", raise_errors=False)
        return assistant.get_workflows().first()

    return ask


@pytest.fixture
def latest(assistant):
    return lambda: assistant.messages()["messages"][-1]
