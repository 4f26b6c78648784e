"""The frames that the app sends by itself. They carry no payloads, results or tracebacks."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from django_agents.models import Approval, Fiber, StreamHead, WorkflowRun

FrameData = dict[str, Any]

STATE = "state"
# The place of `stream_reset` among a stream's chunks, which count from 0.
RESET_INDEX = -1
LONGEST_TITLE = 10_000

encode = json.JSONEncoder(separators=(",", ":")).encode


class Parcel(NamedTuple):
    """An encoded frame, with what a socket needs to know of it without reading it."""

    text: str
    # What it is about, as words with slashes between. A broadcast has no topic.
    topic: str = ""
    # The connection that caused it.
    origin: str = ""


@dataclass(frozen=True, slots=True)
class Update:
    """The new value of something that is stored. It is encoded only if someone is watching."""

    topic: str
    data: FrameData
    origin: str = ""

    def pack(self) -> Parcel:
        return Parcel(encode(self.data), self.topic, self.origin)


def state(value: Any) -> Update:
    return Update(STATE, {"type": "cf_agent_state", "state": value})


def status(job: WorkflowRun | Fiber) -> Update:
    return _about(job, "status", job.status)


def progress(job: WorkflowRun | Fiber, value: Any) -> Update:
    return _about(job, "progress", value)


def approval_status(approval: Approval) -> Update:
    data = {
        "type": "approval_status",
        "workflow_id": approval.workflow_id,
        "approval": approval.pk,
        "status": approval.status,
        "title": approval.title[:LONGEST_TITLE],
    }
    return Update(f"approval/status/{approval.pk}", data)


def workflow_event(run: WorkflowRun, event: Any) -> FrameData:
    return {"type": "workflow_event", "workflow_id": run.workflow_id, "event": event}


def _about(job: WorkflowRun | Fiber, aspect: str, value: Any) -> Update:
    kind, id = ("fiber", job.pk) if isinstance(job, Fiber) else ("workflow", job.workflow_id)
    data = {"type": f"{kind}_{aspect}", f"{kind}_id": id, aspect: value}
    return Update(f"{kind}/{aspect}/{job.pk}", data)


class StreamFrames:
    """The frames of one try. Chunks are stored encoded, and go into their frames as they are."""

    def __init__(self, head: StreamHead) -> None:
        self._topic = f"{head.pk}/{head.generation}"
        self._naming = encode(json.loads(head.encoded_source) | {"stream": str(head)})[1:-1]

    def reset(self) -> Parcel:
        text = f'{{"type":"stream_reset",{self._naming}}}'
        return Parcel(text, f"stream/{self._topic}/{RESET_INDEX}")

    def chunk(self, index: int, encoded: str) -> Parcel:
        text = f'{{"type":"stream",{self._naming},"index":{index},"chunk":{encoded}}}'
        return Parcel(text, f"stream/{self._topic}/{index}")

    def end(self, length: int) -> Parcel:
        text = f'{{"type":"stream_end",{self._naming},"length":{length}}}'
        return Parcel(text, f"end/{self._topic}/{length}")
