"""Parses the frames that a client sends, and limits their size and rate."""

from dataclasses import dataclass
from time import monotonic
from typing import Any

from django_agents.core import plain_json
from django_agents.core.errors import AgentsError
from django_agents.core.names import MAX_NAME_LENGTH

LARGEST_FRAME = 1024 * 1024
FRAMES_PER_SECOND = 100
# A client that sends this many frames past the rate limit is disconnected.
MOST_REFUSED = 200
TOO_FREQUENT = f"A socket can send {FRAMES_PER_SECOND} frames a second. This one was dropped."


@dataclass(frozen=True)
class Call:
    id: str | int
    method: str
    args: list[Any]


@dataclass(frozen=True)
class StateWrite:
    state: Any


@dataclass(frozen=True)
class Message:
    value: Any


@dataclass(frozen=True)
class Refusal:
    """A frame that cannot be handled. `of` decides which type of error frame answers it."""

    error: str
    of: "Incoming | None" = None


Incoming = Call | StateWrite | Message | Refusal


class RateLimiter:
    """A token bucket, which holds one second's worth."""

    def __init__(self) -> None:
        self._tokens = float(FRAMES_PER_SECOND)
        self._refused = 0
        self._counted_at = monotonic()

    @property
    def is_flooding(self) -> bool:
        return self._refused > MOST_REFUSED

    def allow(self) -> bool:
        now = monotonic()
        earned = (now - self._counted_at) * FRAMES_PER_SECOND
        self._tokens, self._counted_at = min(self._tokens + earned, FRAMES_PER_SECOND), now
        if self._tokens == FRAMES_PER_SECOND:
            self._refused = 0
        if self._tokens < 1:
            self._refused += 1
            return False
        self._tokens -= 1
        return True


def parse(text: str | None) -> Incoming:
    if text is None:
        return Refusal("Binary frames are not understood. Send JSON as text.")
    frame = None  # It stays so if the text is not JSON.
    try:
        frame = _recognise(plain_json.decode(text))
        match frame:
            case Call():
                plain_json.encode(frame.args, "args")
            case StateWrite():
                plain_json.encode(frame.state, "state", plain_json.MAX_STATE_BYTES)
            case Message():
                plain_json.encode(frame.value, "message")
    except AgentsError as error:
        return Refusal(str(error), frame)
    return frame


def _recognise(value: Any) -> Incoming:
    kind = value.get("type") if isinstance(value, dict) else None
    if kind == "cf_agent_state":
        if "state" not in value:
            return Refusal('A state frame needs "state".', StateWrite(None))
        return StateWrite(value["state"])
    if kind != "rpc":
        return Message(value)
    id, method, args = value.get("id"), value.get("method"), value.get("args", [])
    if type(id) not in (str, int) or len(str(id)) > MAX_NAME_LENGTH:
        return Refusal(f'A call needs an "id": text of up to {MAX_NAME_LENGTH} characters.')
    if not isinstance(method, str) or not isinstance(args, list):
        return Refusal('A call needs "method" as text, and "args" as a list.', Call(id, "", []))
    return Call(id, method, args)
