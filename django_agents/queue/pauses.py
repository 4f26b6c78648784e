"""Pausing a queue. Its alarms stay as they are, and claims pass over them (see `ReadyQueue`)."""

import json
from collections.abc import Collection
from functools import partial

from asgiref.sync import sync_to_async
from django.db import transaction

from django_agents.core import registry
from django_agents.core.logs import logger
from django_agents.core.names import check_name, quoted, suggest
from django_agents.database.clock import clock
from django_agents.database.querysets import chunks
from django_agents.database.routing import alias
from django_agents.queue import notify, store
from django_agents.queue.fence import current_claim, write
from django_agents.queue.models import Queue, Worker

NAMES_PER_QUERY = 100
PAUSES_KEPT = 20


def pause_queue(name: str) -> bool:
    """Keep all workers from beginning this queue's work. False if it was paused already.

    Runs that are under way stop at their next step, and fibers at their next stash.
    """
    name = check_name(name, "The queue's name")
    _warn_if_misspelt(name)

    def apply() -> bool:
        Queue.objects.upsert([Queue.unsaved(name=name)], unique=["name"], update=["name"])
        is_news = Queue.objects.filter(name=name, paused_at=None).update(paused_at=clock.now())
        transaction.on_commit(partial(_after_pausing, name, bool(is_news)), using=alias())
        return bool(is_news)

    return write(apply)


def resume_queue(name: str) -> bool:
    """Let workers take this queue's work again. False if it was not paused."""
    name = check_name(name, "The queue's name")

    def apply() -> bool:
        rows = Queue.objects.filter(name=name)
        if (queue := rows.locked().first()) is None or queue.paused_at is None:
            return False
        pauses = [*queue.pauses, (queue.paused_at.timestamp(), clock.now().timestamp())]
        rows.update(paused_at=None, encoded_pauses=json.dumps(pauses[-PAUSES_KEPT:]))
        notify.wake_after_commit()
        transaction.on_commit(partial(_log, name, "resumed"), using=alias())
        return True

    return write(apply)


async def apause_queue(name: str) -> bool:
    """The async form of `pause_queue`."""
    return await sync_to_async(pause_queue)(name)


async def aresume_queue(name: str) -> bool:
    """The async form of `resume_queue`."""
    return await sync_to_async(resume_queue)(name)


def _warn_if_misspelt(name: str) -> None:
    """It is paused all the same, since a queue need not have work yet."""
    known = {"default", *(cls.queue_name for cls in registry.agents), *ready_queues()}
    known.update(*Worker.objects.values_list("queues", flat=True))
    if name not in known and (guess := suggest(name, known)):
        logger.warning("No due work, worker or agent names the queue %s.%s", quoted(name), guess)


def _after_pausing(name: str, is_news: bool) -> None:
    # Work that pauses its own queue takes no further step. Other work hears of it from its worker.
    if (own := current_claim()) is not None and own.alarm.queue == name:
        own.is_queue_paused = True
    if is_news:
        _log(name, "paused")


def _log(name: str, state: str) -> None:
    logger.info("The queue %s is %s", quoted(name), state)


def paused_names() -> set[str]:
    return set(Queue.objects.paused().values_list("name", flat=True))


def ready_queues(likely: Collection[str] = ()) -> dict[str, bool]:
    """The queues that have ready alarms, and whether each is paused.

    It takes one index lookup for each, and a single statement if all of them are `likely`.
    """
    found: dict[str, bool] = {}
    asked: set[str] = set()
    while cursors := {"", *likely, *found} - asked:
        asked |= cursors
        for some in chunks([(name,) for name in cursors], NAMES_PER_QUERY):
            found.update(store.next_queue.for_each(some, 1))
    return found
