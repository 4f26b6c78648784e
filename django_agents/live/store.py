"""The two queries that run for every frame."""

from typing import Any

from django.db.models import QuerySet

from django_agents.database.compiled.queries import Prepared
from django_agents.live.models import Frame, Watch


@Prepared
def watches(agent_ids: Any, now: Any) -> QuerySet[Watch, tuple[str, int]]:
    watches = Watch.objects.filter(agent_id__in=agent_ids, expires_at__gt=now)
    return watches.values_list("agent_id", "reader")


@Prepared
def unread_frames(reader: Any, read: Any) -> QuerySet[Frame, tuple[int, str, str]]:
    unread = Frame.objects.filter(reader=reader).exclude(pk__in=read)
    return unread.order_by("id").values_list("id", "agent_id", "text")
