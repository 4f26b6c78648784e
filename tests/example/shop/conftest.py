import pytest
from django.contrib.auth.models import Group
from shop import services
from shop.samples import place_sample_order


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
