import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client

from django_agents.admin import overview


@pytest.fixture(autouse=True)
def _forgetful_chart():
    overview.memory.clear()


@pytest.fixture
def staff(db):
    """Makes a staff user with these permissions, whose `client` is logged in."""

    def make(name, *codenames, **fields):
        user = User.objects.create(username=name, **{"is_staff": True} | fields)
        permissions = Permission.objects.filter(codename__in=codenames)
        assert len(permissions) == len(codenames)
        user.user_permissions.set(permissions)
        user.client = Client()
        user.client.force_login(user)
        return user

    return make


@pytest.fixture
def manager(staff):
    return staff("manager")


@pytest.fixture
def operator(staff):
    return staff("operator", is_superuser=True).client
