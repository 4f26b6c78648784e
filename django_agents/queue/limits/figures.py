"""Keeps the stored figures of each limit at the newest that any code has given."""

import json
from collections.abc import Collection

from django_agents.core import limits
from django_agents.core.limits import Figures, Share
from django_agents.core.logs import logger
from django_agents.core.names import printable, quoted
from django_agents.database.clock import clock
from django_agents.database.compiled import statements
from django_agents.database.querysets import chunks
from django_agents.database.transactions import worker_transaction
from django_agents.queue import notify
from django_agents.queue.limits import store
from django_agents.queue.limits.models import Bucket, LimitRecord


def in_force(names: Collection[str], shares: Collection[Share] = ()) -> dict[str, Figures]:
    """By name. Newer ones, from `shares` or this process's code, are stored on the way."""
    rows = store.records(sorted(names))
    stored = {row.name: row.figures for row in rows}
    newest = {name: figures for name, figures in stored.items() if figures is not None}
    offered = [(share.name, share.figures) for share in shares]
    offered += [(name, own) for name in names if (own := limits.declared.get(name))]
    for name, figures in offered:
        if name not in newest or figures.since > newest[name].since:
            newest[name] = figures
    for name in sorted(name for name in newest if newest[name] != stored.get(name)):
        _store(name, newest[name], stored.get(name))
    keyed = {share.name for share in shares if share.key is not None}
    for name in sorted(keyed.difference(row.name for row in rows if row.has_keys)):
        LimitRecord.objects.filter(name=name).update(has_keys=True)
    return newest


def publish_declared() -> None:
    """So that a deploy reaches work that is waiting, even if no more is added."""
    for names in chunks(list(limits.declared)):
        in_use = {row.name: row.figures for row in store.records(names)}
        for name, figures in in_use.items():
            if (own := limits.declared.get(name)) and (not figures or own.since > figures.since):
                with worker_transaction():
                    in_force([name])


def _store(name: str, figures: Figures, earlier: Figures | None) -> None:
    row = LimitRecord.unsaved(name=name, encoded_figures=json.dumps(figures))
    LimitRecord.objects.upsert([row], unique=["name"], update=["encoded_figures"])
    if earlier is not None and not figures.agree_with(earlier):
        now = f"rate {figures.rate}, concurrency {figures.concurrency}"
        logger.warning("The limit %s has new figures: %s", printable(quoted(name)), now)
        for ids in Bucket.objects.filter(name=name).id_pages():
            free = Bucket.objects.filter(pk__in=ids).locked(skip=True).values_list("pk", flat=True)
            statements.update(Bucket, list(free), {"wakes_at": clock.now()})
        notify.wake_after_commit()
