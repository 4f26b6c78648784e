"""The site's pages in a project's own frame, language and API, and without the admin."""

import copy
import json
import re
import sys
import textwrap

import pytest
from django.utils.dates import MONTHS_AP
from django.utils.translation import trans_real

from tests.admin.pages import words
from tests.support.manual import blocks

pytestmark = pytest.mark.parametrize("place", ["site"], indirect=True)


def test_a_project_replaces_the_base_template(place, ask, clerk, settings, tmp_path):
    (tmp_path / "django_agents").mkdir()
    (tmp_path / "django_agents/base.html").write_text("Our shop {% block content %}{% endblock %}")
    settings.TEMPLATES = [copy.deepcopy(settings.TEMPLATES[0]) | {"DIRS": [tmp_path]}]
    for path in (place.inbox, place.page(ask()), place.export):
        page = clerk.client.get(path).text
        assert page.startswith("Our shop")
        assert "site.css" in page


def test_a_page_is_for_those_who_are_signed_in_and_checks_its_token(place, ask, client, clerk):
    page = place.page(ask())
    assert client.get(page).url == f"/accounts/login/?next={page}"
    clerk.client.handler.enforce_csrf_checks = True
    assert clerk.client.post(page, {"_reject": ""}).status_code == 403
    for missing in ("/approvals/987654/", f"/approvals/{10**30}/"):
        assert "no such request" in clerk.client.get(missing).text


def test_every_word_can_be_translated(place, ask, clerk, manager, monkeypatch):
    approval = ask(title="1", form=None, quorum=3, timeout="3 days", requested_by=None)
    approval.approve(by=manager)
    django_own = re.findall(r"\w+", " ".join(map(str, MONTHS_AP.values())))
    for name in ("gettext", "ngettext"):
        real = getattr(trans_real.DjangoTranslation, name)
        monkeypatch.setattr(
            trans_real.DjangoTranslation, name, lambda *given, real=real: f"⟦{real(*given)}⟧"
        )
    for path in (place.inbox, place.page(approval), place.export):
        text = words(clerk.client.get(path))
        while "⟦" in text:
            text = re.sub("⟦[^⟦⟧]*⟧", "", text)
        assert set(re.findall("[A-Za-z]{2,}", text)) <= {"manager", "CET", "CEST", *django_own}


def test_the_json_endpoint_of_the_docs(place, ask, clerk, manager, rf):
    names = {}
    exec(blocks("inbox.md")[0], names)
    approval = ask(quorum=2)

    def call(user, **sent):
        request = rf.post("/", sent, "application/json") if sent else rf.get("/")
        request.user = user
        response = names["approval_api"](request, approval.pk)
        return response.status_code, json.loads(response.content)

    seen = call(manager)[1]
    vote = {"decision": "approve", "version": seen["version"]}
    assert call(clerk, **vote, values={"amount": "much"})[0] == 400
    for _ in range(2):
        assert call(clerk, **vote, values=seen["values"] | {"amount": 40})[0] == 200
    assert call(manager, **vote)[0] == 409
    for careless in ({"version": None}, {"decision": "Approved", "version": 2}):
        assert call(manager, **vote | careless)[0] == 400
    assert call(manager, **vote | {"version": 2})[1]["status"] == "approved"


WITHOUT_THE_ADMIN = """
    import django
    from django.conf import settings
    from django.urls import include, path

    settings.configure(
        SECRET_KEY="x",
        STATIC_URL="/static/",
        ALLOWED_HOSTS=["testserver"],
        ROOT_URLCONF="__main__",
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        INSTALLED_APPS=[
            *(f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")),
            "django_agents",
        ],
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            "django.contrib.auth.middleware.LoginRequiredMiddleware",
        ],
        TEMPLATES=[
            {"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}
        ],
        DJANGO_AGENTS={"APPROVAL_EMAILS": True, "SITE_URL": "https://shop.example"},
    )
    django.setup()
    urlpatterns = [path("", include("django_agents.urls"))]

    from django.contrib.auth.models import Group, User
    from django.core.management import call_command
    from django.test import Client
    from django_agents.testing.kit import Kit
    from tests.pages.work import PagePayout

    call_command("check")
    call_command("migrate", verbosity=0)
    client, clerk = Client(), User.objects.create(username="clerk")
    clerk.groups.add(Group.objects.create(name="Finance"))
    client.force_login(clerk)
    with Kit().opened() as kit:
        run = PagePayout.start({"form": None})
        kit.drain()
        assert "Pay out" in client.get("/approvals/").text
        assert "is recorded" in client.post("/approvals/1/", {"_approve": ""}, follow=True).text
        assert run.wait() == "approved"
"""


@pytest.mark.slow
def test_the_pages_need_neither_the_admin_nor_messages(place, processes):
    project = processes.start(sys.executable, "-c", textwrap.dedent(WITHOUT_THE_ADMIN))
    assert project.wait() == 0
