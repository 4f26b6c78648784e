"""How much waits for each limit, and runs under it. Its keys are added up."""

from collections import Counter

from django.db.models import OuterRef, Subquery

from django_agents.database.querysets import MOST_COUNTED
from django_agents.models import Alarm, Bucket, LimitRecord, PermitRecord
from django_agents.queue.models import State

PAGE = 2_500
# Ordered, to hold the database to `agents_alarm_of_bucket`.
WAITING = Alarm.objects.filter(bucket__isnull=False, state=State.LIMITED).order_by("bucket")
ITS_LIMIT = Subquery(Bucket.objects.filter(pk=OuterRef("bucket")).values("name"))


def names() -> list[str]:
    return list(LimitRecord.objects.order_by("name").values_list("name", flat=True)[:MOST_COUNTED])


def count_waiting() -> int:
    return WAITING.values("bucket")[:MOST_COUNTED].count()


def waiting_by_name() -> Counter[str]:
    """Each page ends with a whole bucket, so that one key's flood hides no other."""
    counts: Counter[str] = Counter()
    rest = WAITING
    for _ in range(MOST_COUNTED // PAGE):
        page = list(rest.values_list("bucket", ITS_LIMIT)[:PAGE])
        if len(page) < PAGE:
            counts.update(name for _, name in page)
            break
        last, its_name = page[-1]
        counts.update(name for bucket, name in page if bucket != last)
        counts[its_name] += WAITING.filter(bucket=last).values("bucket")[:MOST_COUNTED].count()
        rest = WAITING.filter(bucket__gt=last)
    return Counter({name: min(count, MOST_COUNTED) for name, count in counts.items()})


def running_by_name() -> Counter[str]:
    held = PermitRecord.objects.exclude(token=0).annotate(limit=ITS_LIMIT)
    return Counter(held.values_list("limit", flat=True)[:MOST_COUNTED])
