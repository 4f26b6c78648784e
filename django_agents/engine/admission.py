"""Decides which of the alarms at the front of the line their lanes let in."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django_agents.database import statements
from django_agents.database.clock import clock
from django_agents.engine import alarms, lanes, queries
from django_agents.engine.handlers import handlers
from django_agents.models.alarm import Alarm, Stage

MOST_MERGED = 200
FEW_LANES = 8
# How long a lane stands back when an earlier alarm of its own is in someone else's hands.
STAND_BACK = timedelta(milliseconds=50)


@dataclass
class Entry:
    """One lane's part in a claim."""

    candidates: list[Alarm]  # From the line, and locked.
    vacancies: int
    has_backlog: bool
    picks: list[Alarm] = field(default_factory=list)

    @property
    def first(self) -> Alarm:
        return self.candidates[0]

    @property
    def work(self) -> list[Alarm]:
        return [alarm for alarm in self.candidates if alarm.type != lanes.TURN]


def admit(
    candidates: list[Alarm], *, budget: int, chain_length: int, queues: Collection[str]
) -> list[list[Alarm]]:
    """The chains to claim. One thread runs a chain's alarms in a row."""
    grouped = lanes.by_lane(candidates)
    lanes.lock(grouped)
    states = lanes.survey(candidates)
    entries = []
    for lane, members in grouped.items():
        width = members[0].lane_width or 1
        entry = Entry(members, width - states[lane].holders, bool(states[lane].first_blocked_id))
        if entry.vacancies > 0:
            if budget <= 0:
                continue  # It keeps its place in the line.
            _pick(entry, chain_length if width == 1 else min(entry.vacancies, budget), queues)
            budget -= 1 if _merges(entry.picks) else len(entry.picks)
        entries.append(entry)
    _keep_order(entries)
    return _settle(entries)


def _merges(members: list[Alarm]) -> bool:
    handler = handlers.get(members[0].type) if members else None
    return handler is not None and handler.merges


def _pick(entry: Entry, most: int, queues: Collection[str]) -> None:
    if not entry.has_backlog:
        entry.picks = entry.work if _merges(entry.work) else entry.work[:most]
        return
    backlog = queries.backlog(entry.first.lane, limit=most)
    if len(backlog) == most and _merges(backlog):
        most = MOST_MERGED
        backlog = queries.backlog(entry.first.lane, limit=most)
    # The backlog is read first and locked after, so that a row being cancelled is not overtaken.
    locked = queries.lock_blocked([alarm.pk for alarm in backlog])
    held = {alarm.pk for alarm in entry.work}
    held.update(pk for pk, stage in locked if stage == Stage.BLOCKED)
    for alarm in sorted(entry.work + backlog, key=lambda alarm: alarm.place)[:most]:
        if alarm.pk not in held or (queues and alarm.queue not in queues):
            break
        entry.picks.append(alarm)


def _keep_order(entries: list[Entry]) -> None:
    """Drop picks that would overtake an alarm which SKIP LOCKED hid from this claim."""
    by_rank = defaultdict(list)
    for entry in entries:
        for alarm in entry.picks:
            by_rank[alarm.rank].append(alarm)
    held = {alarm.pk for entry in entries for alarm in entry.candidates}
    passed_over: dict[tuple[int, str], tuple[int, datetime, int]] = {}
    for rank, picks in by_rank.items():
        _, last_due, last_id = max(alarm.place for alarm in picks)
        earlier = queries.earlier_in_lanes({alarm.lane for alarm in picks}, rank, last_due, last_id)
        ids = [pk for pk, kind in earlier if pk not in held and kind != lanes.TURN]
        for alarm in queries.placements(ids) if ids else ():
            key = alarm.lane, alarm.queue
            passed_over[key] = min(alarm.place, passed_over.get(key, alarm.place))
    for entry in entries if passed_over else ():
        for index, alarm in enumerate(entry.picks):
            if passed_over.get((alarm.lane, alarm.queue), alarm.place) < alarm.place:
                del entry.picks[index:]
                break


def _settle(entries: list[Entry]) -> list[list[Alarm]]:
    chains: list[list[Alarm]] = []
    to_block: list[int] = []
    spent: list[int] = []
    turns: list[Alarm] = []
    for entry in entries:
        picked = {alarm.pk for alarm in entry.picks}
        left = [alarm.pk for alarm in entry.work if alarm.pk not in picked]
        to_block += left
        spent += [alarm.pk for alarm in entry.candidates if alarm.type == lanes.TURN]
        if _merges(entry.picks):
            spent += [alarm.pk for alarm in entry.picks[1:]]
            chains.append(entry.picks[:1])
        elif entry.picks and entry.first.lane_width == 1:
            chains.append(entry.picks)
        else:
            chains += [[alarm] for alarm in entry.picks]
        if entry.vacancies > len(entry.picks) and (left or entry.has_backlog):
            turns.append(_next_turn(entry))
    lanes.block(to_block)
    statements.delete(Alarm, spent)
    full = [entry for entry in entries if entry.vacancies <= 0 and entry.work]
    # Where a few lanes fill the whole front of the line, there is likely more of them behind.
    if 0 < len(full) <= FEW_LANES:
        lanes.block_the_rest(entry.first.lane for entry in full)
    alarms.add_all(turns)
    return chains


def _next_turn(entry: Entry) -> Alarm:
    """A turn for a lane that still has room."""
    if entry.picks:
        return lanes.turn_for(entry.picks[-1])
    head = [*queries.backlog(entry.first.lane, limit=1), entry.first][0]
    return lanes.turn_for(head, clock.now() + STAND_BACK)
