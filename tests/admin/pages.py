"""Finding and reading the admin's pages."""

import re
from datetime import timedelta
from html import unescape

from django.contrib.messages import get_messages
from django.urls import reverse
from django.utils.html import strip_tags

from django_agents.database.clock import clock
from django_agents.models import Approval, Worker
from tests.admin.work import AdminRefund

OVERVIEW = "/admin/django_agents/"
FRAGMENT = {"X-Agents-Fragment": "1"}


def url(thing, view=None):
    """A model's list or a row's page, or else the named view of either."""
    is_row = not isinstance(thing, type)
    view = view or ("change" if is_row else "changelist")
    name = f"admin:{thing._meta.app_label}_{thing._meta.model_name}_{view}"
    return reverse(name, args=[thing.pk] if is_row else [])


def words(response):
    """What a person reads on the page."""
    assert response.status_code == 200
    html = response.content.decode().replace("<", " <")
    return " ".join(unescape(strip_tags(html)).split())


def listed(response):
    return [row.pk for row in response.context["cl"].result_list]


def buttons(response):
    return re.findall(r'id="ag-control-(\w+)"', response.content.decode())


def told(response):
    return [str(message) for message in get_messages(response.wsgi_request)]


def ask(agents, title="Refund 12.50", **request):
    run = AdminRefund.start({"title": title, **request})
    agents.drain(raise_errors=False)
    return Approval.objects.get(run_id=run.pk)


def fresh(row):
    return type(row)._base_manager.get(pk=row.pk)


def select(client, control, rows, **more):
    """Choose an action in the list, and give the page that asks for confirmation."""
    data = {"action": control, "index": 0, "_selected_action": [row.pk for row in rows], **more}
    return client.post(url(type(rows[0])), data)


def confirm(client, asking, **data):
    return client.post(asking.context["target"], hidden_in(asking) | data)


def hidden_in(response):
    """What the page's hidden fields would send."""
    found = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', response.text)
    return {name: unescape(value) for name, value in found}


def previewed(client, page, data):
    """Press Preview, and give what the button under the preview would send."""
    return hidden_in(client.post(page, data | {"_preview": ""})) | data


def beating(**fields):
    """The row of a worker that is alive for the next hour."""
    now = clock.now()
    times = {"started_at": now, "beat_at": now, "expires_at": now + timedelta(hours=1)}
    usual = {"id": Worker.objects.count() + 1, "host": "web-1", "pid": 4021, "threads": 8}
    return Worker.objects.create(**usual | times | fields)


def settled(agents, row):
    """The row once all that is due has run."""
    agents.drain(raise_errors=False)
    return fresh(row)
