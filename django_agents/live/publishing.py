"""Sends frames in the caller's transaction, so that what is rolled back is never seen."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from django.db import transaction

from django_agents.core import plain_json, registry
from django_agents.core.address import Address
from django_agents.database.clock import clock
from django_agents.database.models import Rows
from django_agents.database.routing import connection
from django_agents.database.transactions import with_patience
from django_agents.live import audience, frames, notifier, outbox
from django_agents.live.frames import FrameData, Message, Update
from django_agents.live.models import EventCounter, SentEvent, StreamHead, StreamPart


class Served(dict[Address, frozenset[int]]):
    """The readers that got their mail within the transaction."""


# By connection and instance, for the first frames of an open transaction. Only their commit hook
# holds the value, so an entry goes with the commit or the rollback.
_served_first: WeakValueDictionary[tuple[object, Address], Served] = WeakValueDictionary()


def publish(address: Address | None, frame: Any) -> None:
    publish_all([(address, frame)])


def publish_all(addressed: Iterable[tuple[Address | None, Any]]) -> None:
    """A frame is one of `frames`, or a broadcast. Work that has no agent has no clients."""
    news: dict[Address, list[Message | Update]] = defaultdict(list)
    for address, frame in addressed:
        if address is not None and audience.is_possible(address):
            is_ours = isinstance(frame, Message | Update)
            news[address].append(frame if is_ours else Message(plain_json.encode(frame, "message")))
    if not news:
        return
    current = connection()
    # Half of an answer's life is left for the commit, so most transactions need no second look.
    readers = Served(audience.readers_of(news, within=audience.SETTLE_SECONDS / 2))
    for to in news:
        # A reader that gets the first frames after the commit must not get later ones before.
        if readers[to] and (first := _served_first.get((current, to))):
            readers[to] &= first[to] | {audience.RECORDER}
    outbox.post({to: [_pack(item) for item in news[to]] for to in news if readers[to]}, readers)
    # An update may be out of date by the time that it is sent late, so only its topic is.
    kept = {
        to: [Message("", item.topic) if isinstance(item, Update) else item for item in items]
        for to, items in news.items()
    }
    transaction.on_commit(lambda: _follow_up(kept, readers), using=current.alias, robust=True)
    for to in news:
        _served_first.setdefault((current, to), readers)


def publish_state(address: Address, frame: Update, source: Any) -> None:
    """`source` is "server", or the connection that need not be told of its own write."""
    publish(address, replace(frame, origin=getattr(source, "id", "")))


def publish_event(address: Address, frame: FrameData) -> None:
    """The counter stays locked until the commit, so `seq` is in commit order and has no holes."""
    if not audience.is_possible(address):
        return
    now = clock.now()
    EventCounter.objects.upsert(
        [EventCounter(id=address.id, used_at=now)], unique=["id"], update=["used_at"]
    )
    counter = EventCounter.objects.filter(pk=address.id)
    seq = counter.locked().values_list("seq", flat=True).get() + 1
    counter.update(seq=seq)
    text = frames.encode(frame | {"seq": seq})
    SentEvent.objects.insert(SentEvent(agent_id=address.id, seq=seq, text=text, created_at=now))
    publish(address, Message(text, f"event/{seq}"))


def forget(address: Address) -> None:
    """Drop what is kept for a destroyed instance. `seq` goes on, since clients remember it."""
    _delete_by_key(SentEvent.objects.filter(agent_id=address.id))
    for ids in StreamHead.objects.filter(agent_id=address.id).id_pages():
        StreamHead.objects.erase_ids(ids)
        _delete_by_key(StreamPart.objects.filter(head_id__in=ids))
    if cls := registry.agents.find(address.label):
        initial = plain_json.encode(cls.initial_state, "initial_state")
        publish(address, frames.state(plain_json.decode(initial)))


def _delete_by_key(rows: Rows[Any]) -> None:
    """On MySQL, any other DELETE may wait for the uncommitted rows of other instances."""
    for ids in rows.id_pages():
        rows.erase_ids(ids)


def _pack(item: Message | Update) -> Message:
    return item.pack() if isinstance(item, Update) else item


def _follow_up(parcels: dict[Address, list[Message]], served: Served) -> None:
    """Ring the readers, and serve those that began to watch while the transaction was open."""
    notifier.ring(frozenset().union(*served.values()))
    readers = audience.readers_of(parcels, within=audience.SETTLE_SECONDS)
    if new := {to: readers[to] - served[to] for to in parcels if readers[to] - served[to]}:
        with_patience(lambda: outbox.post({to: parcels[to] for to in new}, new))
        notifier.ring(frozenset().union(*new.values()))
