"""The frames that the app sends by itself. They carry no payloads, results or tracebacks."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from django_agents.core.names import digest
from django_agents.database.models import Job
from django_agents.live.models import StreamHead

FrameData = dict[str, Any]

STATE = "state"
DISCONNECT = "disconnect"
# The index of `stream_reset` among a stream's chunks, which count from 0.
RESET_INDEX = -1
LONGEST_TITLE = 10_000

encode = json.JSONEncoder(separators=(",", ":")).encode


class Message(NamedTuple):
    """An encoded frame, with the metadata that a socket needs to filter it unparsed."""

    text: str
    # Such as "workflow/status/7". A broadcast has no topic.
    topic: str = ""
    # The connection that caused it.
    origin: str = ""

    def pack(self) -> "Message":
        return self


@dataclass(frozen=True, slots=True)
class Update:
    """The new value of something that is stored. It is encoded only if someone is watching."""

    topic: str
    data: FrameData
    origin: str = ""

    def pack(self) -> Message:
        return Message(encode(self.data), self.topic, self.origin)


def state(value: Any) -> Update:
    return Update(STATE, {"type": "cf_agent_state", "state": value})


def status(job: Job) -> Update:
    return _job_update(job, "status", job.status)


def progress(job: Job, value: Any) -> Update:
    return _job_update(job, "progress", value)


def approval_status(
    pk: int, workflow_id: str, status: str, title: str, tenant: str | None
) -> Update:
    data = {
        "type": "approval_status",
        "workflow_id": workflow_id,
        "approval": pk,
        "status": status,
        "title": title[:LONGEST_TITLE],
    }
    return Update("/".join(["approval/status", str(pk), *_audience(tenant)]), data)


def is_for(tenant: str, approval_topic: str) -> bool:
    return approval_topic.split("/")[3:] == _audience(tenant)


def _audience(tenant: str | None) -> list[str]:
    return [digest(tenant)] if tenant else []


def workflow_event(workflow_id: str, event: Any) -> FrameData:
    return {"type": "workflow_event", "workflow_id": workflow_id, "event": event}


def disconnect(key: str) -> Message:
    """Not for clients. The text says nothing, as the first release's web server passes it on."""
    return Message("{}", f"{DISCONNECT}/{key}")


def _job_update(job: Job, aspect: str, value: Any) -> Update:
    data = {"type": f"{job.kind}_{aspect}", f"{job.kind}_id": job.public_id, aspect: value}
    return Update(f"{job.kind}/{aspect}/{job.pk}", data)


class StreamFrames:
    """The frames of one attempt's stream. Stored chunks are JSON, and are not encoded again."""

    def __init__(self, head: StreamHead) -> None:
        self._topic = f"{head.pk}/{head.generation}"
        self._fields = encode(json.loads(head.encoded_source) | {"stream": str(head)})[1:-1]

    def reset(self) -> Message:
        text = f'{{"type":"stream_reset",{self._fields}}}'
        return Message(text, f"stream/{self._topic}/{RESET_INDEX}")

    def chunk(self, index: int, encoded: str) -> Message:
        text = f'{{"type":"stream",{self._fields},"index":{index},"chunk":{encoded}}}'
        return Message(text, f"stream/{self._topic}/{index}")

    def end(self, length: int) -> Message:
        text = f'{{"type":"stream_end",{self._fields},"length":{length}}}'
        return Message(text, f"end/{self._topic}/{length}")
