"""The tables of live updates, which have rules of their own."""

from typing import Any

from django.db import Error
from django.utils.translation import gettext_lazy as _

from django_agents.database.transactions import engine_transaction, is_contention
from django_agents.live import pruning
from django_agents.retention.rule import Batch, Rule


class LiveUpdates(Rule):
    name = "live"
    noun = _("live updates")

    def is_due(self) -> bool:
        """Finding out takes one batch, which is usually all there is."""
        try:
            with engine_transaction():  # The loop that asks must not wait for a lock.
                return self.prune(None).place is not None
        except Error as error:
            if is_contention(error):
                return True
            raise

    def count(self, most: int) -> int:
        return 0  # They are nobody's history, so a preview leaves them out.

    def prune(self, place: list[Any] | None) -> Batch:
        # On a busy site more expire every moment, so a batch that is not full is the last.
        deleted = pruning.prune()
        return Batch(deleted, 0, [] if deleted >= pruning.BATCH else None)
