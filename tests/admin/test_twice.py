"""Every control is safe to send twice."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connections
from django.test import Client

from django_agents.models import RunEvent
from tests.admin.pages import hidden_in, settled, told, url
from tests.admin.work import AdminLabel, AdminShipping, AdminShop
from tests.testapp.models import Note

pytestmark = pytest.mark.sql


def paused():
    run = AdminShipping.start()
    run.pause()
    return run


@pytest.mark.parametrize(
    ("make", "control", "typed"),
    [
        (AdminShipping.start, "send_event", {"type": "other"}),
        (AdminShipping.start, "terminate", {}),
        (paused, "resume", {}),
        (AdminLabel.start, "retry", {}),
        (AdminLabel.start, "delete", {}),
        (lambda: AdminShop().schedule("0 3 * * *", "tidy"), "run_now", {}),
        (lambda: AdminShop().schedule("0 3 * * *", "tidy"), "cancel", {}),
    ],
)
def test_the_second_click_does_nothing_and_gets_the_same_answer(
    agents, operator, make, control, typed
):
    row = settled(agents, make())
    data = hidden_in(operator.get(url(row))) | hidden_in(operator.get(url(row, control))) | typed
    first = operator.post(url(row, control), data)
    agents.drain(raise_errors=False)  # A worker is quicker than a finger.
    notes = Note.objects.count()
    second = operator.post(url(row, control), data)
    agents.drain(raise_errors=False)
    assert (second.url, Note.objects.count(), LogEntry.objects.count()) == (first.url, notes, 1)
    assert told(second)[-1] == f"{told(first)[0]} (This was sent twice, and done once.)"


def test_a_form_that_is_opened_again_or_edited_is_another(operator):
    page = url(AdminShipping.start(), "send_event")
    for _ in range(2):
        form = hidden_in(operator.get(page))
        for type in "ab":
            operator.post(page, form | {"type": type})
    assert RunEvent.objects.count() == 4


def test_a_form_that_was_refused_can_be_sent_again(operator):
    run = AdminShipping.start()
    data = hidden_in(operator.get(url(run)))
    assert "Nothing was changed" in told(operator.post(url(run, "resume"), data))[0]
    run.pause()
    assert told(operator.post(url(run, "resume"), data))[-1] == f"Resumed: {run}"


def test_two_that_arrive_together_act_once(transactional_db, operator):
    page, together = url(AdminShipping.start(), "send_event"), Barrier(2)
    data = hidden_in(operator.get(page)) | {"type": "paid"}

    def send(_):
        client = Client()
        client.cookies.load(operator.cookies.output(attrs=[], header=""))
        together.wait()
        try:
            return client.post(page, data).url
        finally:
            connections.close_all()

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(send, range(2))) == {page.replace("send_event", "change")}
    assert RunEvent.objects.count() == 1
