"""The pages under a Content Security Policy that allows only scripts and styles with a nonce."""

import re
from copy import deepcopy

import django
import pytest
from django import forms
from django.contrib import admin
from django.contrib.auth.models import User
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse
from django.template import RequestContext, Template
from django.urls import include, path

from django_agents.models import Approval, Queue, WorkflowRun
from tests.admin.pages import ask, url
from tests.admin.scenery import pages_of, populate
from tests.admin.test_browser import connections_by_thread, tab
from tests.admin.work import AmountForm

__all__ = ["connections_by_thread", "tab"]

pytestmark = pytest.mark.urls(__name__)


def bar(request):
    page = Template("{% load agents %}{% agent_progress run %}")
    run = WorkflowRun.objects.get(workflow="AdminRefund", agent_name="berlin")
    return HttpResponse(page.render(RequestContext(request, {"run": run})))


urlpatterns = [
    path("admin/", admin.site.urls),
    path("bar/", bar),
    path("", include("django_agents.urls")),
]


def a_nonce(request):
    return {"csp_nonce": 'n"\\1'}


def add_processor(settings, name):
    templates = deepcopy(settings.TEMPLATES)
    templates[0]["OPTIONS"]["context_processors"].append(name)
    settings.TEMPLATES = templates


@pytest.fixture
def pages(agents, operator, monkeypatch):
    """One of each frame. The approval's form has a script of its own."""
    monkeypatch.setattr(AmountForm, "media", forms.Media(js=["django_agents/admin/refresh.js"]))
    user = User.objects.get(username="operator")
    scene = populate(agents, user)
    approval = ask(agents, users=[user.pk], initial={"amount": 5})
    return [
        *pages_of(scene.waiting, approval),
        url(Queue),
        url(scene.waiting, "terminate"),
        url(approval, "reject"),
        "/approvals/",
        f"/approvals/{approval.pk}/",
        "/bar/",
    ]


def own_tags(client, page):
    tags = re.findall(r"<(?:script|link)[^>]*/static/django_agents/[^>]*>", client.get(page).text)
    assert tags, page
    return tags


@pytest.mark.slow
def test_every_script_and_link_has_the_nonce(pages, operator, settings):
    assert "nonce" not in "".join(own_tags(operator, url(Approval)))
    add_processor(settings, f"{__name__}.a_nonce")
    for page in pages:
        for tag in own_tags(operator, page):
            assert ' nonce="n&quot;\\1"' in tag, page


@pytest.mark.skipif(django.VERSION < (6, 1), reason="Before it, the admin's own tags have none.")
def test_the_browser_blocks_nothing(tab, pages, agents, settings, live_server, monkeypatch):
    from django.utils.csp import CSP

    add_processor(settings, "django.template.context_processors.csp")
    header = "django.middleware.csp.ContentSecurityPolicyMiddleware"
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, header]
    settings.SECURE_CSP = {
        "default-src": [CSP.SELF],
        "script-src": [CSP.NONCE],
        "style-src": [CSP.NONCE],
    }
    # The server has loaded its middleware already.
    monkeypatch.setattr(live_server.thread.httpd, "application", StaticFilesHandler(WSGIHandler()))
    blocked = []
    tab.page.on("console", lambda line: "Security Policy" in line.text and blocked.append(line))
    for page in pages:
        assert "'nonce-" in tab.page.goto(tab.address + page).headers["content-security-policy"]
    assert tab.page.evaluate("Boolean(customElements.get('agent-progress'))")
    tab.open(url(Approval))
    ask(agents, "Lamp")
    tab.comes_to_show("Lamp")
    assert blocked == []
