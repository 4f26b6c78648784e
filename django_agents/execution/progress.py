"""The progress of runs and fibers. It never holds up the work, and only the latest counts."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

from django_agents.core import plain_json
from django_agents.database.models import Job, lock_ids
from django_agents.live import frames
from django_agents.live.publishing import publish_all
from django_agents.queue.claim import Claim
from django_agents.queue.writes import Write


def encode(progress: Any) -> str:
    return plain_json.encode(progress, "progress", plain_json.MAX_STATE_BYTES)


def store(reports: Sequence[tuple[Job, str]]) -> None:
    for job, encoded in reports:
        type(job).objects.filter(pk=job.pk).update(encoded_progress=encoded)
    publish_all(
        (job.address, frames.progress(job, plain_json.decode(encoded))) for job, encoded in reports
    )


class ReportProgress(Write):
    order = 20

    def __init__(self, claim: Claim, job: Job, progress: Any) -> None:
        super().__init__(claim)
        self.job = job
        self.encoded = job.encoded_progress = encode(progress)

    @property
    def slot(self) -> Hashable:
        return self.claim, "progress"

    @classmethod
    def lock(cls, writes: Sequence[Self]) -> None:
        # Each kind of job has its own class of write.
        lock_ids(type(writes[0].job).objects.filter(pk__in=[write.job.pk for write in writes]))

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        store([(write.job, write.encoded) for write in writes])
