import enum
import sys
import threading
from dataclasses import dataclass, field, make_dataclass
from datetime import date
from decimal import Decimal
from http import HTTPStatus
from typing import NamedTuple

import pydantic
import pytest
from django.contrib.auth.models import Group

from django_agents import Event, LimitExceeded
from django_agents.core import plain_json
from django_agents.core.errors import InvalidArgument, InvalidType, UnknownValue, UnreadableValue
from django_agents.core.values import canonical, decode, encode, is_typed, same
from tests.core import shapes
from tests.core.shapes import (
    Access,
    Box,
    Colour,
    Converted,
    Hook,
    Level,
    Line,
    Link,
    Order,
    Page,
    Point,
    Size,
    Tags,
    Unit,
)

ORDER = Order(7, [Line("tea", Decimal("1.50"))], note={Colour.RED: {Point(1, (2,)), Line("x")}})
HOOK = Hook.model_validate(
    {"url": "https://example.com/a", "from": "10.0.0.1", "folder": "/tmp", "cents": 2}
    | {"hidden": "kept", "anything": (date(2030, 1, 1), ORDER), "more": b"extra"}
)


@pytest.fixture
def deploy(monkeypatch):
    """Puts a new class in the place of the one with its name."""

    def replace(cls):
        cls.__module__, cls.__qualname__ = shapes.__name__, cls.__name__
        monkeypatch.setattr(shapes, cls.__name__, cls, raising=False)
        return cls

    return replace


@pytest.mark.parametrize(
    "value",
    [
        ORDER,
        HOOK,
        [Level.LOW, Unit.KILO, HTTPStatus.OK],
        [Access.READ, Access.READ | Access.WRITE, Access(0), Access(9)],
        {Unit.KILO: 1, Point(1): 2},
        Order.Inner(Size.SMALL),
        Box[int](1),
        Page[Line](items=[Line("tea")]),
        Tags(["a"]),
        shapes.Counts({"a": 1}),
        Link("10.0.0.1"),
        Event("paid", 1),
        HOOK.url,
    ],
    ids=lambda value: type(value).__name__,
)
def test_it_comes_back_as_its_own_type(value):
    again = decode(text := encode(value))
    assert (type(again), again) == (type(value), value)
    assert encode(again) == text  # So the types inside are the same too.
    assert is_typed(text)


def test_the_stored_form_stays_as_it_is():
    assert encode([Point(Colour.RED), Event("paid", None), Hook(url="http://a.example/").url]) == (
        '[{"$object":["tests.core.shapes:Point",{"x":{"$enum":["tests.core.shapes:Colour","RED"]},'
        '"y":0}]},{"$object":["django_agents:Event",{"type":"paid","payload":null}]},'
        '{"$pydantic":["pydantic.networks:HttpUrl","http://a.example/"]}]'
    )


def test_plain_data_that_looks_like_a_tag_stays_plain():
    value = {"$object": ["tests.core.shapes:Point", {"x": 1}], "text": '{"$secret":'}
    for one in (value, {"$object": value["$object"]}):
        assert decode(encode(one)) == one
    assert not is_typed(encode(value["text"]))


def test_a_constructor_does_not_run_again():
    value = Converted("2030-01-02", 21)
    assert value.lock
    assert vars(decode(encode(value))) == {"day": date(2030, 1, 2), "total": 42, "derived": 42}


def test_a_setter_does_not_run_again():
    assert decode(encode(shapes.Price(2))).cents == 200


def test_what_an_instance_holds_besides_its_fields_is_kept():
    line, tags, page = shapes.Weighed("tea"), Tags(["a"]), Page(items=[])
    object.__setattr__(line, "grams", 50)
    page._request_id = "req_1"  # As the OpenAI SDK does.
    again = decode(encode([line, tags, page]))
    assert (again[0].grams, vars(again[1]), again[2]._request_id) == (50, vars(tags), "req_1")


def test_one_that_could_never_be_read_is_refused():
    order = Order(1)
    del order.number
    for value, name in [(Hook.model_construct(), "url"), (order, "number")]:
        with pytest.raises(InvalidType, match=rf'^payload\[0\] has no "{name}", which its class'):
            encode([value], "payload")


def test_a_model_remembers_what_was_set():
    value = Hook(url="https://example.com", cents=2)
    value._tries = 3
    again = decode(encode(value))
    assert again.model_dump(exclude_unset=True) == {"url": value.url, "cents": 200}
    assert again._tries == 3


def test_a_generic_model_that_this_process_has_not_made_is_read_as_its_origin():
    text = encode(Page[int](items=[1])).replace("[int]", "[NeverWritten]")
    assert decode(text) == Page(items=[1])


def new_dataclass():
    added = ("tags", list, field(default_factory=list))
    return make_dataclass("Order", [("number", int), added, ("currency", str, "EUR")])


def new_model():
    added = (list, pydantic.Field(default_factory=list))
    return pydantic.create_model("Order", number=int, tags=added, currency=(str, "EUR"))


def new_tuple():
    class Order(NamedTuple):
        number: int
        tags: list = []
        currency: str = "EUR"

    return Order


@pytest.mark.parametrize("make", [new_dataclass, new_model, new_tuple])
def test_a_deploy_may_add_and_remove_fields(deploy, make):
    text, plain = encode(ORDER), encode(Order(7))
    before = canonical(plain)
    cls = deploy(make())
    again = decode(text)
    assert (type(again), again.number, again.tags, again.currency) == (cls, 7, [], "EUR")
    assert not hasattr(again, "lines")
    assert same(text, encode(cls(number=7)))
    assert canonical(encode(cls(number=7))) == before


def test_a_new_field_without_a_default_is_named(deploy):
    text = encode(ORDER)
    deploy(make_dataclass("Order", ["number", "currency"]))
    with pytest.raises(UnknownValue, match=r'Order has no "currency". Give that field a default'):
        decode(text)


def test_a_renamed_class_is_found_by_its_alias(deploy, monkeypatch):
    text = encode(Line("tea"))
    monkeypatch.delattr(shapes, "Line")
    with pytest.raises(UnknownValue, match=r"leave Line in tests.core.shapes as an alias"):
        decode(text)
    monkeypatch.setattr(shapes, "Line", deploy(make_dataclass("Item", ["sku"])), raising=False)
    assert decode(text) == shapes.Item("tea")


def test_a_member_is_known_by_its_name(deploy):
    red, green = encode(Colour.RED), encode(Colour.DARK_GREEN)
    renumbered = deploy(enum.Enum("Colour", "BLUE RED"))
    assert decode(red) is renumbered.RED
    with pytest.raises(UnknownValue, match=r'"DARK_GREEN". Leave that name as an alias'):
        decode(green)


@pytest.mark.parametrize(
    "text",
    [
        '{"$object":["this:Anything",{}]}',
        '{"$enum":["this:Anything","A"]}',
        '{"$pydantic":["this:Anything","a"]}',
        '{"$pydantic":["pydantic.types:ImportString","this"]}',
        '{"$pydantic":["importlib:import_module","this"]}',
        '{"$object":["subprocess:Popen",{"args":"true"}]}',
        '{"$enum":["builtins:open",null,"this"]}',
        '{"$object":["lazy:Anything",{}]}',
    ],
)
def test_nothing_is_imported_or_called_by_a_stored_name(text, monkeypatch):
    lazy = type(sys)("lazy")
    lazy.__getattr__ = lambda name: __import__("this")
    monkeypatch.setitem(sys.modules, "lazy", lazy)
    with pytest.raises(UnreadableValue):
        decode(text)
    assert "this" not in sys.modules


@pytest.mark.parametrize("tag", ["$object", "$enum", "$pydantic", "$secret"])
@pytest.mark.parametrize(
    "body", ["1", "null", "[]", "[1,2]", '["tests.core.shapes:Order",1]', "{}"]
)
def test_a_damaged_one_is_unreadable(tag, body):
    with pytest.raises(UnreadableValue):
        decode(f'{{"{tag}":{body}}}')


def test_a_class_that_no_worker_could_find_is_refused():
    @dataclass
    class Local:
        pass

    with pytest.raises(InvalidType, match=r"payload\[0\] is of type Local.*top of its module"):
        encode([Local()], "payload")


def test_an_error_has_the_path_through_the_fields():
    with pytest.raises(InvalidType, match=r"^payload.lines\[0\].sku is of type Group.*its pk"):
        encode(Order(1, [Line(Group())]), "payload")
    with pytest.raises(InvalidType, match=r"^payload.anything is of type lock"):
        encode(Hook(url="https://example.com", anything=threading.Lock()), "payload")


def test_a_cycle_and_too_much_are_refused():
    order = Order(1)
    order.note = order
    with pytest.raises(InvalidArgument, match=r"value.note refers back to a Order"):
        encode(order)
    with pytest.raises(LimitExceeded, match="larger than the limit"):
        encode([Line("x" * 1000)] * 5000)


def test_the_same_means_equal_and_of_one_type():
    assert same(encode(Line("a", Decimal("1.0"))), encode(Line("a", Decimal("1.00"))))
    different = [Point(1, 2), (1, 2), Point(2, 1), Level.LOW, 1, Access.READ, Line("a"), Line("b")]
    different += [Hook(url="http://a.example"), Hook(url="http://b.example")]
    assert len({canonical(encode(one)) for one in different}) == len(different)


def test_the_advice_for_plain_json_works():
    value = Hook(url="https://example.com")
    with pytest.raises(InvalidType, match=r'model_dump\(mode="json"\)'):
        plain_json.encode(value, "state")
    assert "https://example.com/" in plain_json.encode(value.model_dump(mode="json"), "state")
