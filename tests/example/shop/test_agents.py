import threading

import pytest
from django.contrib.auth.models import AnonymousUser, User
from shop import agents as shop_agents
from shop import services
from shop.agents import Shop, count_up
from shop.models import Delivery

from tests.support import race
from tests.support.waiting import PATIENCE


def test_stock_is_taken_every_three_seconds(agents, order):
    agents.advance("10 seconds")

    assert Shop().state == {"ticks": 3, "products": 1, "stock": 20, "refunded": "0.00"}


def test_starting_an_import_twice_imports_once(agents):
    assert Shop().start_import().id == Shop().start_import().id

    agents.drain()

    assert (Shop().state["products"], Shop().state["stock"]) == (360, 3600)


@pytest.mark.postgresql
def test_clicks_at_the_same_moment_begin_one_delivery(transactional_db, monkeypatch):
    save, both_found_none = Delivery.save, threading.Barrier(2, timeout=PATIENCE)

    def save_together(*args, **kwargs):
        both_found_none.wait()
        save(*args, **kwargs)

    monkeypatch.setattr(Delivery, "save", save_together)

    first, second = race(*[lambda: Shop().start_import().id] * 2)

    assert (first, Delivery.objects.count()) == (second, 1)


def test_a_page_that_fails_halfway_is_imported_exactly_once(agents, monkeypatch, calls):
    add_to_stock = shop_agents.add_to_stock

    def fail_once_in_the_second_page(row):
        if row.sku == "K-018" and calls.count("delivery-page-1") == 1:
            raise OSError("The disk is full")
        add_to_stock(row)

    monkeypatch.setattr(shop_agents, "add_to_stock", fail_once_in_the_second_page)
    Shop().start_import()

    agents.advance("5 seconds")

    assert calls[:3] == ["delivery-page-0", "delivery-page-1", "delivery-page-1"]
    assert count_up()["stock"] == 3600


@pytest.mark.parametrize("is_restarted_at_once", [False, True])
def test_a_cancelled_import_shows_what_it_added_and_the_next_adds_the_rest(
    agents, monkeypatch, is_restarted_at_once
):
    def cancel_during_the_third_page(request, seconds):
        if request == "delivery-page-2" and Shop().cancel_fiber(first.id) and is_restarted_at_once:
            Shop().start_import()

    monkeypatch.setattr(services, "call", cancel_during_the_third_page)
    first = Shop().start_import()
    agents.drain()

    assert Shop().get_fiber(first.id).progress["message"] == "Page 3 of 30"
    if not is_restarted_at_once:
        assert count_up()["stock"] == 3 * 120
        Shop().start_import()
        agents.drain()
    assert count_up()["stock"] == 3600


@pytest.mark.parametrize(
    ("user", "name", "allowed"),
    [
        (User(is_staff=True), "default", True),
        (User(is_staff=True), "another", False),
        (User(), "default", False),
        (AnonymousUser(), "default", False),
    ],
)
def test_only_staff_may_connect_and_only_to_the_one_shop(user, name, allowed):
    assert Shop(name).can_connect(user, {}) is allowed
