"""An agent instance's state: one JSON document, changed under the instance's lock."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeAlias

from django.db import transaction

from django_agents.core import plain_json
from django_agents.core.errors import InvalidType
from django_agents.core.logs import logger
from django_agents.core.methods import is_overridden
from django_agents.core.names import type_name
from django_agents.core.registry import Agent
from django_agents.database import pipeline
from django_agents.database.routing import alias, connection
from django_agents.database.transactions import in_transaction
from django_agents.execution.context import call_hook
from django_agents.execution.models import AgentInstance
from django_agents.live import frames
from django_agents.live.publishing import publish_state
from django_agents.queue.fence import write, writing

SERVER = "server"

# Gives the next state. The agent's lock is held while it runs.
Change: TypeAlias = Callable[[Agent], Any]


def encode(state: Any, what: str = "state") -> str:
    return plain_json.encode(state, what, plain_json.MAX_STATE_BYTES)


def read(agent: Agent, *, locked: bool = False) -> Any:
    row = AgentInstance.objects.filter(pk=agent._address.id)
    stored = (row.locked() if locked else row).values_list("encoded_state", flat=True).first()
    if stored is None:
        stored = encode(agent.initial_state, "initial_state")
    return plain_json.decode(stored)


def replacing(value: Any) -> Change:
    encoded = encode(value)
    return lambda agent: plain_json.decode(encoded)


def merging(entries: Mapping[str, Any]) -> Change:
    if not isinstance(entries, Mapping):
        raise InvalidType(f"Only a dict can be merged into the state, not {type_name(entries)}.")
    encoded = encode(dict(entries))

    def merge(agent: Agent) -> Any:
        state = _read_to_edit(agent)
        if not isinstance(state, dict):
            raise InvalidType(f"The state is {type_name(state)}, so nothing can be merged into it.")
        return state | plain_json.decode(encoded)

    return merge


def resetting(agent: Agent) -> Any:
    return agent.initial_state


def change(agent: Agent, how: Change, source: Any = SERVER) -> None:
    announce(agent, write(lambda: apply(agent, how, source)), source)


@contextmanager
def edit(agent: Agent) -> Iterator[Any]:
    with writing(lambda: AgentInstance.objects.lock(agent._address)):
        state = _read_to_edit(agent)
        yield state
        encoded = _store(agent, state, SERVER)
    announce(agent, encoded, SERVER)


def apply(agent: Agent, how: Change, source: Any = SERVER) -> str:
    """The part of a change that belongs in the transaction. `announce` follows it."""
    AgentInstance.objects.lock(agent._address)
    return _store(agent, how(agent), source)


def announce(agent: Agent, encoded: str, source: Any = SERVER) -> None:
    if not is_overridden(type(agent), "on_state_changed"):
        return
    # The change is made, so an error in the hook must not undo it or break the transaction.
    shield: AbstractContextManager[None] = nullcontext()
    if in_transaction():
        shield = transaction.atomic(using=alias())
    try:
        with shield:
            call_hook(agent.on_state_changed, plain_json.decode(encoded), source)
    except Exception:
        logger.exception("%s.on_state_changed failed", agent._address)


def _read_to_edit(agent: Agent) -> Any:
    state = read(agent, locked=True)
    return {} if state is None else state


def _store(agent: Agent, state: Any, source: Any) -> str:
    encoded = encode(state)
    if is_overridden(type(agent), "validate_state"):
        pipeline.flush(connection())
    call_hook(agent.validate_state, plain_json.decode(encoded), source)
    AgentInstance.objects.filter(pk=agent._address.id).update(encoded_state=encoded, has_state=True)
    publish_state(agent._address, frames.state(plain_json.decode(encoded)), source)
    return encoded
