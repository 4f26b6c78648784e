import json
import re

import pytest
from django.views.debug import get_default_exception_reporter_filter
from hypothesis import given
from hypothesis import strategies as st

from django_agents import Secret
from django_agents.core.values import encode
from django_agents.models import AgentInstance, Approval, Fiber, Schedule, WorkflowRun
from django_agents.pages import stored
from django_agents.pages.masking import masked
from tests.admin.pages import url, words
from tests.admin.work import AdminShop
from tests.core import shapes
from tests.core.seeded import seeded
from tests.core.shapes import Colour, Hook, Line, Login, Order, Point
from tests.workflows.scripting import workflow

__all__ = ["workflow"]

WORD = "hunter2"
STARS = "*" * 20
JSON = st.recursive(
    st.none() | st.integers() | st.text('a"\\:,[}', max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", '":', "Password", "x_token"]), inner, max_size=3)
    ),
    max_leaves=12,
)


def expected(value):
    if isinstance(value, dict):
        return {key: STARS if len(key) > 2 else expected(one) for key, one in value.items()}
    return list(map(expected, value)) if isinstance(value, list) else value


@seeded(60)
@given(JSON)
def test_it_masks_under_those_keys_and_changes_nothing_else(value):
    for text in (encode(value), json.dumps(value, indent=1)):
        assert json.loads(masked(text)) == expected(value)


@pytest.mark.parametrize(
    "value",
    [
        {"user": {"PASSWORD": WORD}},
        [{"api_key": {"nested": [WORD]}}],
        {1: 2, "token": WORD},
        {"$token": WORD},
        {shapes.Setting.PASSWORD: WORD},
        Order(1, note={"auth": (WORD,)}),
        Hook(url="https://example.com", client_secret=WORD),
    ],
)
def test_no_beginning_of_a_value_shows_it(value):
    text = encode(value)
    for limit in range(1, len(text) + 1):
        assert "hu" not in stored.value(text, limit).text
        assert "hu" not in stored.value(text[:limit]).text  # As a damaged one.
    assert STARS in stored.value(text).text


def test_a_list_that_begins_with_such_a_word_is_left_alone():
    for value in (["api", "web"], {1: ["api", "web"]}):
        assert "web" in stored.value(encode(value)).text


def test_the_projects_own_rule_applies(monkeypatch):
    rule = get_default_exception_reporter_filter()
    monkeypatch.setattr(rule, "hidden_settings", re.compile("iban"))
    assert masked('{"iban":1}') == f'{{"iban":"{STARS}"}}'


def test_no_page_shows_a_password_or_a_secret(agents, operator, workflow):
    plain = {"password": WORD, "shown": "visible"}
    value = plain | {"other": Secret(WORD), "login": Login(word=WORD)}

    @workflow
    def careless(self, event, step):
        step.do("echo", lambda: value)
        self.report_progress(plain)
        step.wait_for_approval(details=[Secret(WORD), "visible"])

    shop = AdminShop()
    shop.set_state(plain)
    shop.run_workflow(careless, value, metadata=plain)
    shop.schedule(60, "tidy", value)
    agents.drain()
    shop.spawn_fiber("crawl", value)

    for model in (AgentInstance, Approval, Fiber, Schedule, WorkflowRun):
        row = model.objects.last() if model is not Schedule else shop.get_schedules()[0]
        page, listing = operator.get(url(row)), operator.get(url(model))
        assert "visible" in page.text
        assert WORD not in page.text + listing.text


def test_a_value_is_shown_without_its_class(agents, operator, workflow, monkeypatch):
    @workflow
    def typed(self, event, step):
        step.wait_for_approval(details=event.payload)

    run = typed.start(Order(7, [Line("<b>tea")], note={Point(Colour.DARK_GREEN)}))
    agents.drain()
    for name in ("Order", "Line", "Point", "Colour"):
        monkeypatch.delattr(shapes, name)

    page = operator.get(url(run))
    assert "lines=[Line(sku='<b>tea', price=Decimal('0'))]," in words(page)
    assert "note={Point(x=Colour.DARK_GREEN, y=0)}," in words(page)
    decision = operator.get(url(Approval.objects.get()))
    assert "Number 7 Lines Sku Price <b>tea 0 Note X Y Dark green 0" in words(decision)
    assert "<b>tea" not in page.text + decision.text
