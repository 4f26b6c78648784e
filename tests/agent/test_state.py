from decimal import Decimal

import pytest
from django.db import IntegrityError, transaction

from django_agents import Agent, LimitExceeded
from tests.agent.probes import KitProbe
from tests.support import race
from tests.testapp.models import Note

CHANGES = {
    "set": lambda agent, count: agent.set_state({"count": count}),
    "merge": lambda agent, count: agent.merge_state({"count": count}),
    "edit": lambda agent, count: edit(agent, count),
}
each_change = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


class StateGuarded(Agent):
    initial_state = {"count": 0}

    def validate_state(self, state, source):
        if state["count"] < 0:
            raise ValueError("below zero")

    def on_state_changed(self, state, source):
        note = Note.objects.write("changed", source, state["count"])
        if state["count"] == 13:
            Note.objects.create(pk=note.pk)


class StateGuardedAsync(Agent):
    async def validate_state(self, state, source):
        if state["count"] < 0:
            raise ValueError("below zero")

    async def on_state_changed(self, state, source):
        await Note.objects.acreate(topic="changed", text=source, number=state["count"])


def edit(agent, count):
    with agent.edit_state() as state:
        state["count"] = count


def test_state_starts_as_a_copy_of_the_initial_state(db, probe):
    probe.state["count"] = 9
    assert probe.state == KitProbe.initial_state == {"count": 0}


def test_state_is_set_merged_edited_and_reset(db, probe):
    probe.set_state({"a": {"x": 1}, "b": 1})
    probe.merge_state({"a": {"y": 2}})
    with probe.edit_state() as state:
        state["b"] += 1
    assert KitProbe("one").state == {"a": {"y": 2}, "b": 2}
    assert KitProbe("two").state == {"count": 0}
    probe.reset_state()
    assert probe.state == {"count": 0}


@pytest.mark.parametrize("value", [None, False, 0, "", [], 2**70, 1e-7, {"b": "\0", "a": "\ud800"}])
def test_any_json_comes_back_as_it_was(db, probe, value):
    probe.set_state(value)
    assert repr(probe.state) == repr(value)


def test_only_dicts_merge(db, probe):
    with pytest.raises(TypeError, match="Only a dict"):
        probe.merge_state([1])
    probe.set_state([1])
    with pytest.raises(TypeError, match="The state is list"):
        probe.merge_state({"a": 1})


@each_change
def test_what_is_not_plain_json_is_refused_with_its_path(db, probe, change):
    with pytest.raises(TypeError, match=r"count.*Decimal"):
        change(probe, Decimal(1))
    assert probe.state == {"count": 0}


def test_merging_cannot_grow_the_state_past_its_limit(db, probe):
    probe.merge_state({"a": "x" * 600_000})
    with pytest.raises(LimitExceeded, match="limit"):
        probe.merge_state({"b": "x" * 600_000})
    assert list(probe.state) == ["count", "a"]


def test_an_error_in_an_edit_undoes_the_block(db, probe):
    with pytest.raises(KeyError), probe.edit_state() as state:  # noqa: PT012
        state["count"] = 1
        Note.objects.write("inside")
        raise KeyError
    assert probe.state == {"count": 0}
    assert not Note.objects.exists()


@each_change
@pytest.mark.parametrize("cls", [StateGuarded, StateGuardedAsync])
def test_only_valid_state_is_stored_announced_and_broadcast(agents, cls, change):
    change(cls(), 1)
    with pytest.raises(ValueError, match="below zero"):
        change(cls(), -1)
    assert cls().state == {"count": 1}
    assert list(Note.objects.values_list("text", "number")) == [("server", 1)]
    assert agents.frames(cls()) == [{"type": "cf_agent_state", "state": {"count": 1}}]


def test_a_failing_hook_neither_undoes_the_change_nor_breaks_the_transaction(db, caplog):
    StateGuarded().set_state({"count": 13})
    assert StateGuarded().state == {"count": 13}
    assert caplog.records[-1].exc_info[0] is IntegrityError


def test_what_is_rolled_back_is_neither_stored_nor_broadcast(agents, probe):
    with transaction.atomic():
        probe.set_state({"count": 1})
        probe.broadcast("lost")
        transaction.set_rollback(True)
    probe.broadcast({"kept": True})
    assert probe.state == {"count": 0}
    assert agents.frames(probe) == [{"kept": True}]


def test_racing_edits_of_a_new_instance_lose_nothing(transactional_db, probe):
    def count_to_ten():
        for _ in range(10):
            with probe.edit_state() as state:
                state["count"] += 1

    race(*[count_to_ten] * 3, *[lambda key=key: probe.merge_state({key: 1}) for key in "ab"])
    assert probe.state == {"count": 30, "a": 1, "b": 1}
