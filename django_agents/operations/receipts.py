"""Does a thing once, however often it is asked for."""

import json
from collections.abc import Callable
from typing import Any

from django_agents.database.clock import clock
from django_agents.operations.models import Receipt
from django_agents.queue.fence import write, writing
from django_agents.queue.models import KeyLock


def once(id: str, action: Callable[[], Any]) -> tuple[Any, bool]:
    """The answer of `action`, as plain JSON, and whether this is the call that made it.

    A rival waits for the first to commit. If that raises, it leaves no receipt.
    """

    def apply() -> tuple[Any, bool]:
        KeyLock.objects.lock("receipt", id)
        if (earlier := Receipt.objects.filter(pk=id).first()) is not None:
            return json.loads(earlier.encoded_answer), False
        with writing():  # The action may call the project's code.
            answer = action()
        Receipt.objects.create(id=id, encoded_answer=json.dumps(answer), created_at=clock.now())
        return answer, True

    return write(apply)
