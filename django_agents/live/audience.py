"""Which readers watch an instance.

An answer is trusted for `SETTLE_SECONDS`, and a reader lets that long pass between a new watch
and reading what is stored. So whatever commits on an answer that lacks the watch is in what
the reader reads.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from django_agents.core import registry
from django_agents.core.address import Address
from django_agents.core.methods import is_overridden
from django_agents.database.clock import clock
from django_agents.database.querysets import chunks
from django_agents.database.routing import connection
from django_agents.database.transactions import in_transaction
from django_agents.live.store import watches

SETTLE_SECONDS = 0.1
MOST_REMEMBERED = 10_000
# The test kit, which watches everything.
RECORDER = 0


class Cached(NamedTuple):
    readers: frozenset[int]
    asked_at: float


_answers: dict[Address, Cached] = {}
_recorders: list[int] = []


@contextmanager
def recording() -> Iterator[None]:
    _recorders.append(RECORDER)
    try:
        yield
    finally:
        _recorders.pop()


def is_possible(address: Address) -> bool:
    """Whether the instance could have clients, now or later. If not, it needs no frames at all."""
    return bool(_recorders) or _admits_clients(address)


def readers_of(addresses: Iterable[Address], within: float) -> dict[Address, frozenset[int]]:
    """As of at most `within` seconds ago."""
    oldest = time.monotonic() - within
    found: dict[Address, frozenset[int]] = {}
    unknown = []
    for address in addresses:
        answer = _answers.get(address)
        if answer is not None and answer.asked_at > oldest:
            found[address] = answer.readers
        elif _admits_clients(address):
            unknown.append(address)
        else:
            found[address] = frozenset()
    for some in chunks(unknown):
        found |= _ask(some)
    if _recorders:
        return {address: readers | {RECORDER} for address, readers in found.items()}
    return found


def _admits_clients(address: Address) -> bool:
    cls = registry.agents.find(address.label)
    return cls is None or is_overridden(cls, "can_connect")


def _ask(addresses: Iterable[Address]) -> dict[Address, frozenset[int]]:
    asked_at = time.monotonic()
    ids = {address: address.id for address in addresses}
    readers = defaultdict(list)
    for agent_id, reader in watches(ids.values(), clock.now()):
        readers[agent_id].append(reader)
    found = {address: frozenset(readers[agent_id]) for address, agent_id in ids.items()}
    # Above READ COMMITTED, a transaction's answer is as old as the transaction.
    if not ("isolation_level" in connection().settings_dict["OPTIONS"] and in_transaction()):
        if len(_answers) > MOST_REMEMBERED:
            _answers.clear()
        _answers.update({address: Cached(found[address], asked_at) for address in found})
    return found
