"""The alarms that run sweeps. They have no queue of their own, and use one that has a worker."""

from django_agents.core.address import lane_for
from django_agents.database.models import Rows
from django_agents.queue import alarms, pauses
from django_agents.queue.models import Alarm, Worker

PRUNE_TYPE = "prune"
CLEANUP_TYPE = "cleanup"
# What a worker of all queues is given. The second is for when the first is paused.
USUAL_QUEUES = ["default", "retention"]

# Used only to find these alarms. The lane has no concurrency limit.
LANE = lane_for("retention")


def existing() -> Rows[Alarm]:
    return Rows(Alarm).filter(lane=LANE)


def add(alarm_type: str, encoded_options: str = "{}") -> None:
    alarms.add(
        Alarm(
            type=alarm_type,
            lane=LANE,
            queue=served_queue(),
            encoded_options=encoded_options,
            **alarms.new(),
        )
    )


def served_queue() -> str:
    served = Worker.objects.alive().filter(is_isolated=False).values_list("queues", flat=True)
    names = {name for queues in served for name in queues or USUAL_QUEUES}
    names -= pauses.paused_names()
    return "default" if not names or "default" in names else min(names)
