from types import SimpleNamespace

import pytest
from django.contrib.auth.models import Group, User
from django.test import Client

from tests.pages.work import PagePayout

ADMIN = "/admin/django_agents/approval/"
PLACES = {
    "site": SimpleNamespace(
        is_admin=False,
        inbox="/approvals/",
        export="/approvals/export/",
        page=lambda approval: f"/approvals/{approval.pk}/",
    ),
    "admin": SimpleNamespace(
        is_admin=True,
        inbox=ADMIN,
        export=f"{ADMIN}export/",
        page=lambda approval: f"{ADMIN}{approval.pk}/change/",
    ),
}


@pytest.fixture(autouse=True)
def _project(settings, tmp_path):
    settings.ROOT_URLCONF = "tests.pages.urls"
    settings.MEDIA_ROOT = tmp_path
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]


@pytest.fixture(params=PLACES)
def place(request):
    """Each test runs on the site's pages and on the admin's, unless it names one."""
    return PLACES[request.param]


@pytest.fixture
def hire(db, place):
    def hire(role, group="Finance", **fields):
        fields = {"is_staff": place.is_admin, **fields}
        user = User.objects.create_user(role, f"{role}@example.com", "secret", **fields)
        if group:
            user.groups.add(Group.objects.get_or_create(name=group)[0])
        user.client = Client()
        user.client.force_login(user)
        return user

    return hire


@pytest.fixture
def clerk(hire):
    return hire("clerk")


@pytest.fixture
def manager(hire):
    return hire("manager")


@pytest.fixture
def ask(agents):
    def ask(**terms):
        run = PagePayout.start(terms)
        agents.drain()
        return run.approvals.get()

    return ask
