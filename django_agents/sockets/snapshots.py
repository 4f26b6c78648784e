"""Builds the frames that bring a new or reconnecting client up to date."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self, cast
from urllib.parse import parse_qs

from django.db.models import Q

from django_agents import models
from django_agents.agent import Agent
from django_agents.core import plain_json
from django_agents.core.errors import InvalidArgument
from django_agents.core.logs import logger
from django_agents.core.names import check_name, quoted
from django_agents.execution import state
from django_agents.live import frames
from django_agents.live.frames import Message, StreamFrames, Update, encode
from django_agents.live.models import is_held
from django_agents.workflows.approvals.models import InOwnTenant

MOST_JOBS = 1000
MOST_OF_A_KIND = 100
SHORTEST_HEARTBEAT, LONGEST_HEARTBEAT = 0.1, 3600

_NUMBER = re.compile(r"[0-9]{1,18}")
_POSITION = re.compile(r"([0-9a-f]{32})-([0-9]{1,18}):([0-9]{1,18})")

# By kind, with only the columns that its frames need.
ROWS: dict[str, Any] = {
    "workflow": models.WorkflowRun.objects.only("workflow_id", "status", "encoded_progress"),
    "fiber": models.Fiber.objects.only("status", "encoded_progress"),
    "approval": models.Approval.all_tenants.only("workflow_id", "status", "title", "tenant"),
}


@dataclass(frozen=True)
class Resume:
    """What a client has already seen and what it asks for, from its query string."""

    after: int | None = None
    wants_position: bool = False
    # Included even if they have finished.
    workflow_ids: list[str] = field(default_factory=list)
    fiber_ids: list[int] = field(default_factory=list)
    # By the id of a stream's head: its generation, and the index of the next chunk.
    streams: dict[str, tuple[int, int]] = field(default_factory=dict)
    heartbeat: float | None = None  # In seconds.

    @classmethod
    def parse(cls, query_string: bytes) -> Self:
        return cls.from_query(parse_qs(query_string.decode(errors="replace")))

    @classmethod
    def from_query(cls, query: dict[str, list[str]]) -> Self:
        for key in ("workflow_id", "fiber_id", "stream"):
            if len(query.get(key, ())) > MOST_OF_A_KIND:
                raise InvalidArgument(f"{key} can be given {MOST_OF_A_KIND} times at most.")
        after = query.get("after", [""])[-1].strip().lower()
        return cls(
            after=None if after in ("", "latest") else _number(after, "after"),
            wants_position=after == "latest",
            workflow_ids=[check_name(id, "workflow_id") for id in query.get("workflow_id", ())],
            fiber_ids=[_number(id, "fiber_id") for id in query.get("fiber_id", ())],
            streams=dict(map(_position, query.get("stream", ()))),
            heartbeat=_heartbeat(query.get("heartbeat", [""])[-1]),
        )

    def note_chunks(self, stream: str, count: int) -> None:
        with suppress(InvalidArgument):
            self.streams.update([_position(f"{stream}:{count}")])
        if len(self.streams) > MOST_OF_A_KIND:  # A stream that is cut off never ends.
            del self.streams[next(iter(self.streams))]


def _heartbeat(text: str) -> float | None:
    if not text:
        return None
    with suppress(ValueError):
        if SHORTEST_HEARTBEAT <= (seconds := float(text)) <= LONGEST_HEARTBEAT:
            return seconds
    raise InvalidArgument(
        f"heartbeat must be from {SHORTEST_HEARTBEAT} to {LONGEST_HEARTBEAT} seconds, "
        f"not {quoted(text)}."
    )


def _number(text: str, what: str) -> int:
    if not _NUMBER.fullmatch(text.strip()):
        raise InvalidArgument(f"{what} must be a whole number from 0 up, not {quoted(text)}.")
    return int(text)


def _position(text: str) -> tuple[str, tuple[int, int]]:
    if not (found := _POSITION.fullmatch(text)):
        raise InvalidArgument(f"stream must be <stream>:<next index>, not {quoted(text)}.")
    return found[1], (int(found[2]), int(found[3]))


def _gap(**where: Any) -> str:
    return encode({"type": "gap", **where})


class Snapshot:
    def __init__(self, agent: Agent, resume: Resume) -> None:
        self._address = agent._address
        # The latest value of each topic.
        self.updates: dict[str, str] = {}
        # What the client has missed, in order, and its position afterwards.
        self.missed: list[str] = []
        self.seq = 0
        self.positions: dict[str, tuple[int, int]] = {}

        value = state.read(agent)
        self.state = frames.state(value).pack().text
        if value is not None:
            self.updates[frames.STATE] = self.state
        runs = self._add_jobs("workflow", Q(workflow_id__in=resume.workflow_ids))
        self._add_jobs("fiber", Q(pk__in=resume.fiber_ids))
        for approval in (
            ROWS["approval"].pending().filter(InOwnTenant(), run_id__in=runs).order_by("id")
        ):
            self._add(approval.status_frame())
        self._add_events(resume)
        self._add_streams(resume.streams)

    def _add(self, update: Update) -> None:
        self.updates[update.topic] = update.pack().text

    @contextmanager
    def _skip_if_corrupt(self, what: object) -> Iterator[None]:
        """One row that cannot be read must not keep clients from the rest."""
        try:
            yield
        except (TypeError, ValueError):
            logger.exception("Clients of %s go without %s, which is damaged", self._address, what)

    def _add_jobs(self, kind: str, asked_for: Q) -> list[int]:
        own = ROWS[kind].of(self._address)
        newest = list(own.unfinished().order_by("-id")[: MOST_JOBS + 1])
        if len(newest) > MOST_JOBS:
            newest.pop()
            self.missed.append(_gap(omitted=f"{kind}s"))
        jobs = {job.pk: job for job in [*newest, *own.filter(asked_for)]}
        for _, job in sorted(jobs.items()):
            self._add(frames.status(job))
            with self._skip_if_corrupt(f"the progress of {kind} {job.pk}"):
                if (progress := job.progress) is not None:
                    self._add(frames.progress(job, progress))
        return list(jobs)

    def _add_events(self, resume: Resume) -> None:
        counter = models.EventCounter.objects.filter(pk=self._address.id)
        self.seq = counter.values_list("seq", flat=True).first() or 0
        if resume.wants_position:
            self.missed.append(encode({"type": "position", "seq": self.seq}))
        if (seen := resume.after) is None or seen == self.seq:
            return
        events = models.SentEvent.objects.filter(agent_id=self._address.id, seq__lte=self.seq)
        for seq, text in events.filter(seq__gt=seen).order_by("seq").values_list("seq", "text"):
            with self._skip_if_corrupt(f"event {seq}"):
                plain_json.decode(text)
                if seq != seen + 1:
                    self.missed.append(_gap(after=seen, seq=seq - 1))
                self.missed.append(text)
                seen = seq
        if seen != self.seq:
            self.missed.append(_gap(after=seen, seq=self.seq))

    def _add_streams(self, seen: dict[str, tuple[int, int]]) -> None:
        own = models.StreamHead.objects.filter(agent_id=self._address.id)
        running = own.filter(is_held(), has_ended=False).in_bulk()
        heads = own.in_bulk(seen.keys() - running.keys()) | running
        for id in seen.keys() - heads.keys():
            self.missed.append(_gap(stream=f"{id}-{seen[id][0]}"))
        for head in sorted(heads.values(), key=lambda head: head.generation):
            is_open = head.pk in running
            caught_up = [_gap(stream=str(head), index=head.length)]
            with self._skip_if_corrupt(f"the stream {head}"):
                caught_up = list(self._catch_up(head, seen.get(head.pk), is_open))
            self.missed += caught_up
            self.positions[head.pk] = head.generation, head.length + (not is_open)

    def _catch_up(
        self, head: models.StreamHead, seen: tuple[int, int] | None, is_open: bool
    ) -> Iterator[str]:
        make = StreamFrames(head)
        index = 0
        if seen is not None and seen[0] == head.generation:
            index = seen[1]
        elif seen is not None or head.is_repeat:
            yield make.reset().text
        parts = models.StreamPart.objects.filter(
            head_id=head.pk, generation=head.generation, start__lt=head.length
        )
        first = parts.filter(start__lte=index).order_by("-start").values_list("start").first()
        wanted = parts.filter(start__gte=first[0] if first else 0).order_by("start")
        for start, text in wanted.values_list("start", "text"):
            if start > index:
                yield _gap(stream=str(head), index=start)
            for number, chunk in enumerate(text.split("\n"), start):
                if number >= index:
                    plain_json.decode(chunk)  # It goes into its frame as it is.
                    yield make.chunk(number, chunk).text
                    index = number + 1
        if index < head.length:
            yield _gap(stream=str(head), index=head.length)
        if not is_open:
            yield make.end(head.length).text


def look_up(agent: Agent, topic: str) -> Message | None:
    """The present value of one topic, unless its row is gone."""
    if topic == frames.STATE:
        return frames.state(state.read(agent)).pack()
    kind, aspect, pk = topic.split("/")[:3]
    row = ROWS[kind].filter(pk=pk).first()
    if row is None:
        return None
    if kind == "approval":
        return cast(models.Approval, row).status_frame().pack()
    return (frames.status(row) if aspect == "status" else frames.progress(row, row.progress)).pack()
