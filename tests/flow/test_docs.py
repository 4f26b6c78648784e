"""The examples of docs/flow.md do what the page says."""

import sys
from types import SimpleNamespace

import pytest

from django_agents import WorkflowFailedError
from tests.support.manual import read

__all__ = ["read"]


class Response(SimpleNamespace):
    def raise_for_status(self):
        if self.status_code >= 400:
            raise ValueError(self.status_code)

    def json(self):
        return {"text": "hallo"}


@pytest.fixture
def translation(read, script, monkeypatch):
    """Starts a run against a stand-in for httpx, which gives these statuses."""

    def start(*statuses):
        left = list(statuses)

        def post(url, json):
            script.body(json["text"])
            return Response(status_code=left.pop(0), headers={"Retry-After": "20"})

        httpx = SimpleNamespace(post=post, TransportError=ConnectionError)
        monkeypatch.setitem(sys.modules, "httpx", httpx)
        return read("flow.md").Translation.start(["hello"])

    return start


def test_the_translation_waits_as_long_as_it_is_told(translation, script, agents):
    run = translation(429, 200)
    agents.advance("1 minute")
    assert (run.wait(), script.times) == (["hallo"], [0, 20])


def test_a_bad_request_is_not_retried(translation, script, agents):
    run = translation(400)
    agents.advance("1 hour", raise_errors=False)
    with pytest.raises(WorkflowFailedError):
        run.wait()
    assert script.times == [0]


def test_each_customer_gets_five_calls_a_second(read, agents):
    shop = read("flow.md")
    for contact in range(6):
        shop.sync_contact.enqueue("a", contact)
    shop.sync_contact.enqueue(contact=0, customer="b")
    agents.drain()
    assert sorted(line[-1] for line in shop.printed) == [*"aaaaab"]
    agents.advance(1)
    assert shop.printed[6:] == ["Syncing 5 for a"]
