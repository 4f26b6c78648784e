"""Durable hooks: callbacks that the app itself puts in an agent's lane."""

import json
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from django_agents.core import registry
from django_agents.core.address import Address
from django_agents.core.methods import is_overridden
from django_agents.database.models import owned_by
from django_agents.queue import alarms
from django_agents.queue.models import Alarm

HOOK_TYPE = "hook"

# Turns a hook's alarm into the hook's arguments, or None if there is no longer anything to tell.
Loader = Callable[[Alarm], tuple[Any, ...] | None]
loaders: dict[str, Loader] = {}


def loads(*hooks: str) -> Callable[[Loader], Loader]:
    def register(loader: Loader) -> Loader:
        loaders.update(dict.fromkeys(hooks, loader))
        return loader

    return register


def hook_alarm(
    address: Address | None,
    hook: str,
    encoded_headers: str,
    *,
    subject_id: int | None = None,
    lookup: str | None = None,
    encoded_payload: str = "null",
    **facts: Any,
) -> Alarm | None:
    """The alarm that calls `hook`, or None if nobody is listening. It has its subject's headers."""
    if address is None:
        return None
    cls = registry.agents.find(address.label)
    if cls is not None and not is_overridden(cls, hook):
        return None
    return Alarm.unsaved(
        type=HOOK_TYPE,
        callback=hook,
        subject_id=subject_id,
        lookup=lookup,
        encoded_payload=encoded_payload,
        encoded_options=json.dumps(facts),
        encoded_headers=encoded_headers,
        **placement(cls, address),
        **alarms.new(),
    )


def keeps_its_subject(alarm: Alarm) -> bool:
    """Whether its `lookup`, such as "run:7", names work that is not deleted while this exists."""
    return alarm.type == HOOK_TYPE and ":" in (alarm.lookup or "")


def call_later(hooks: Iterable[Alarm | None]) -> None:
    alarms.add_all([alarm for alarm in hooks if alarm is not None])


class Owner(Protocol):
    """What places a schedule: an agent's class, or what stands in for one."""

    @property
    def _label(self) -> str: ...

    @property
    def queue_name(self) -> str: ...

    @property
    def priority(self) -> int: ...

    @property
    def concurrency(self) -> int | None: ...


def placement(cls: Owner | None, address: Address) -> dict[str, Any]:
    """The columns that put an alarm in an instance's lane, also for a class that is not known."""
    columns = {"lane": address.lane, "lane_width": 1, **owned_by(address)}
    if cls is not None:
        columns |= {
            "lane_width": cls.concurrency,
            "queue": cls.queue_name,
            "sort_priority": -cls.priority,
        }
    return columns
