"""The examples of docs/flow.md do what the page says."""

import sys
from types import ModuleType, SimpleNamespace

import pytest

from django_agents import WorkflowFailedError
from tests.tasks.jobs import framework
from tests.workflows.test_docs import blocks, example

__all__ = ["example"]


class Response(SimpleNamespace):
    def raise_for_status(self):
        if self.status_code >= 400:
            raise ValueError(self.status_code)

    def json(self):
        return {"text": "hallo"}


@pytest.fixture
def translation(example, script, monkeypatch):
    """Starts a run against a stand-in for httpx, which gives these statuses."""

    def start(*statuses):
        left = list(statuses)

        def post(url, json):
            script.body(json["text"])
            return Response(status_code=left.pop(0), headers={"Retry-After": "20"})

        httpx = SimpleNamespace(post=post, TransportError=ConnectionError)
        monkeypatch.setitem(sys.modules, "httpx", httpx)
        return example("flow.md", "")["Translation"].start(["hello"])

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


def test_each_customer_gets_five_webhooks_a_second(example, script, agents, monkeypatch):
    page = ModuleType("flow_page")
    page.post_webhook = lambda customer, body: script.body(customer)
    monkeypatch.setitem(sys.modules, page.__name__, page)
    for code in blocks("flow.md")[1:]:
        exec(code.replace("from django.tasks", f"from {framework.__name__}"), vars(page))
    for body in range(6):
        page.deliver.enqueue("a", body)
        page.Webhooks("b").queue("deliver", body)
    page.deliver.enqueue(body=0, customer="c")
    agents.advance(5)
    assert sorted(script.starts) == [*[("a", 0)] * 5, ("a", 1), *[("b", 0)] * 5, ("b", 1), ("c", 0)]
