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
from django_agents.database.transactions import retry_on_contention
from django_agents.live import frames, notifier, store, watchers
from django_agents.live.frames import FrameData, Message, Update
from django_agents.live.models import EventCounter, SentEvent, StreamHead, StreamPart


class Recipients(dict[Address, frozenset[int]]):
    """The readers whose messages were written within the transaction."""


# By connection and instance, for the first frames of an open transaction. Only their commit hook
# holds the value, so an entry goes with the commit or the rollback.
_first_recipients: WeakValueDictionary[tuple[object, Address], Recipients] = WeakValueDictionary()


def publish(address: Address | None, frame: Any) -> None:
    publish_all([(address, frame)])


def publish_all(addressed: Iterable[tuple[Address | None, Any]]) -> None:
    """A frame is one of `frames`, or a broadcast. Work that has no agent has no clients."""
    unsent: dict[Address, list[Message | Update]] = defaultdict(list)
    for address, frame in addressed:
        if address is not None and watchers.can_have_clients(address):
            if not isinstance(frame, Message | Update):
                frame = Message(plain_json.encode(frame, "message"))
            unsent[address].append(frame)
    if not unsent:
        return
    current = connection()
    # Leave half the cache's lifetime for the commit, so most transactions need no second lookup.
    readers = Recipients(watchers.readers_of(unsent, within=watchers.SETTLE_SECONDS / 2))
    for to in unsent:
        # A reader that gets the first frames after the commit must not get later ones before.
        if readers[to] and (first := _first_recipients.get((current, to))):
            readers[to] &= first[to] | {watchers.RECORDER}
    store.add({to: [item.pack() for item in unsent[to]] for to in unsent if readers[to]}, readers)
    # An update sent after the commit may be stale, so send its topic and let the reader load it.
    kept = {
        to: [Message("", item.topic) if isinstance(item, Update) else item for item in items]
        for to, items in unsent.items()
    }
    transaction.on_commit(lambda: _after_commit(kept, readers), using=current.alias, robust=True)
    for to in unsent:
        _first_recipients.setdefault((current, to), readers)


def publish_state(address: Address, frame: Update, source: Any) -> None:
    """`source` is "server", or the connection that need not be told of its own write."""
    publish(address, replace(frame, origin=getattr(source, "id", "")))


def publish_event(address: Address, frame: FrameData) -> None:
    """The counter stays locked until the commit, so `seq` is in commit order and has no gaps."""
    if not watchers.can_have_clients(address):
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
    """Drop what is kept for a destroyed instance. `seq` is kept, since clients remember it."""
    _delete_by_key(SentEvent.objects.filter(agent_id=address.id))
    forget_streams(address)
    if cls := registry.agents.find(address.label):
        initial = plain_json.encode(cls.initial_state, "initial_state")
        publish(address, frames.state(plain_json.decode(initial)))


def forget_streams(address: Address) -> None:
    for ids in StreamHead.objects.filter(agent_id=address.id).id_pages():
        StreamHead.objects.erase_ids(ids)
        _delete_by_key(StreamPart.objects.filter(head_id__in=ids))


def _delete_by_key(rows: Rows[Any]) -> None:
    """On MySQL, any other DELETE may wait for the uncommitted rows of other instances."""
    for ids in rows.id_pages():
        rows.erase_ids(ids)


def _after_commit(messages: dict[Address, list[Message]], recipients: Recipients) -> None:
    """Notify the readers, and send to those that began to watch while the transaction was open."""
    notifier.notify(frozenset().union(*recipients.values()))
    readers = watchers.readers_of(messages, within=watchers.SETTLE_SECONDS)
    if new := {to: readers[to] - recipients[to] for to in messages if readers[to] - recipients[to]}:
        retry_on_contention(lambda: store.add({to: messages[to] for to in new}, new))
        notifier.notify(frozenset().union(*new.values()))
