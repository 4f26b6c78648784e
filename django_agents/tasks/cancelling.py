"""Cancelling a task by its result's id. `tasks.py` may import this before the models load."""

from asgiref.sync import sync_to_async

from django_agents.core.errors import InvalidTransition, InvalidType
from django_agents.core.names import type_name


def cancel(result_id: str) -> bool:
    """Cancel a task, in the caller's transaction. Returns False if it is finished or unknown."""
    from django_agents.tasks import api, store

    if not isinstance(result_id, str):
        raise InvalidType(f"cancel takes the id of a task's result, not {type_name(result_id)}.")
    if (task := store.by_result_id(result_id)) is None:
        return False
    try:
        api.cancel(task)
    except InvalidTransition:
        return False
    return True


async def acancel(result_id: str) -> bool:
    """The async form of `cancel`."""
    return await sync_to_async(cancel)(result_id)
