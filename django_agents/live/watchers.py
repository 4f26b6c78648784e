"""Finds which readers watch an agent instance.

A lookup is cached for `SETTLE_SECONDS`. A reader waits that long between adding a watch and
reading its snapshot, so the snapshot includes whatever was sent before senders saw the watch.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django_agents.core import registry
from django_agents.core.address import Address
from django_agents.core.methods import is_overridden
from django_agents.database.clock import clock
from django_agents.database.querysets import chunks
from django_agents.database.routing import connection
from django_agents.database.transactions import in_transaction
from django_agents.live.store import watches

SETTLE_SECONDS = 0.1
MOST_CACHED = 10_000
# The reader id of the test kit, which watches every instance.
RECORDER = 0

# The readers of each instance, and when they were looked up.
_cache: dict[Address, tuple[frozenset[int], float]] = {}
_recorders: list[int] = []


@contextmanager
def recording() -> Iterator[None]:
    _recorders.append(RECORDER)
    try:
        yield
    finally:
        _recorders.pop()


def can_have_clients(address: Address) -> bool:
    """Whether the instance could have clients, now or later. If not, it needs no frames at all."""
    return bool(_recorders) or _admits_clients(address)


def readers_of(addresses: Iterable[Address], within: float) -> dict[Address, frozenset[int]]:
    """The readers of each instance, from a lookup at most `within` seconds old."""
    oldest = time.monotonic() - within
    found: dict[Address, frozenset[int]] = {}
    unknown = []
    for address in addresses:
        readers, read_at = _cache.get(address, (frozenset(), oldest))
        if read_at > oldest:
            found[address] = readers
        elif _admits_clients(address):
            unknown.append(address)
        else:
            found[address] = frozenset()
    for some in chunks(unknown):
        found |= _query(some)
    if _recorders:
        return {address: readers | {RECORDER} for address, readers in found.items()}
    return found


def _admits_clients(address: Address) -> bool:
    cls = registry.agents.find(address.label)
    return cls is None or is_overridden(cls, "can_connect")


def _query(addresses: Iterable[Address]) -> dict[Address, frozenset[int]]:
    read_at = time.monotonic()
    ids = {address: address.id for address in addresses}
    readers = defaultdict(list)
    for agent_id, reader in watches(ids.values(), clock.now()):
        readers[agent_id].append(reader)
    found = {address: frozenset(readers[agent_id]) for address, agent_id in ids.items()}
    # Above READ COMMITTED, the result is as old as the transaction, so it is not cached.
    if not ("isolation_level" in connection().settings_dict["OPTIONS"] and in_transaction()):
        if len(_cache) > MOST_CACHED:
            _cache.clear()
        _cache.update({address: (found[address], read_at) for address in found})
    return found
