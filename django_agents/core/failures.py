"""An exception as text that every database can store."""

from dataclasses import dataclass
from traceback import TracebackException, format_tb
from typing import Self

MAX_TYPE_LENGTH = 200
MAX_MESSAGE_LENGTH = 2_000
MAX_TRACEBACK_LENGTH = 20_000

_CUT = " [... cut ...] "


def storable(text: str, limit: int) -> str:
    """Escape what text columns refuse, and cut out the middle to keep to `limit` characters."""
    if len(text) > 2 * limit + 2:  # spare the work of escaping what would be cut
        text = text[: limit + 1] + text[-limit - 1 :]
    text = text.encode("utf-8", "backslashreplace").decode().replace("\0", r"\x00")
    if len(text) <= limit:
        return text
    kept = limit - len(_CUT)
    if kept < 2:
        return text[:limit]
    return text[: kept - kept // 2] + _CUT + text[-(kept // 2) :]


@dataclass(frozen=True)
class Failure:
    """What is recorded of an exception."""

    type: str
    message: str
    traceback: str = ""

    @classmethod
    def of(cls, error: BaseException) -> Self:
        """Describe any exception, however large or badly behaved."""
        name = storable(type(error).__name__, MAX_TYPE_LENGTH)
        message = storable(_message(error), MAX_MESSAGE_LENGTH)
        try:
            # Cut piece by piece, so that one huge message cannot push out the frames around it.
            pieces = TracebackException.from_exception(error, compact=True).format()
            traceback = "".join(storable(piece, MAX_MESSAGE_LENGTH) for piece in pieces)
        except BaseException:  # formatting runs the exception's own code
            traceback = "".join(format_tb(error.__traceback__)) + cls(name, message).text
        return cls(name, message, storable(traceback, MAX_TRACEBACK_LENGTH))

    @property
    def text(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


def _message(error: BaseException) -> str:
    try:
        message = str.__str__(str(error))
        if isinstance(error, BaseExceptionGroup):
            # A group's own message says only how many errors it holds.
            first: BaseException = error
            while isinstance(first, BaseExceptionGroup):
                first = first.exceptions[0]
            message += f", first {Failure(type(first).__name__, _message(first)).text}"
    except BaseException as trouble:  # even SystemExit, raised by a `__str__`
        return f"<str() raised {type(trouble).__name__}>"
    return message
