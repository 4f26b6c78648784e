"""Sends frames in the caller's transaction, so that what is rolled back is never seen."""

from collections.abc import Iterable
from typing import Any

from django_agents.basics import plain_json
from django_agents.basics.address import Address
from django_agents.database.clock import clock
from django_agents.models import Frame


def publish(address: Address | None, frame: Any) -> None:
    publish_all([(address, frame)])


def publish_all(frames: Iterable[tuple[Address | None, Any]]) -> None:
    """Work that has no agent has no clients."""
    Frame.objects.bulk_create(
        Frame(agent_id=address.id, text=plain_json.encode(frame, "frame"), created_at=clock.now())
        for address, frame in frames
        if address is not None
    )


def publish_state(address: Address, frame: Any, source: Any) -> None:
    publish(address, frame)


def publish_event(address: Address, frame: dict[str, Any]) -> None:
    publish(address, frame)


def forget(address: Address) -> None:
    """Drop what is kept for an instance that is destroyed."""
    Frame.objects.filter(agent_id=address.id).erase()
