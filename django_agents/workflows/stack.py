"""Whether `run` can be unwound while one of its steps goes on."""

import dis
import sys
from functools import lru_cache
from types import CodeType, FrameType

MATCHES = ("CHECK_EXC_MATCH", "CHECK_EG_MATCH")
# The first of these in an exception handler tells an `except SomeError` from everything else.
TELLING = (*MATCHES, "POP_", "STORE_", "WITH_", "RERAISE", "RETURN_", "RAISE_")


def holds_something_open() -> bool:
    """Whether the caller is in a `with` or `try … finally` of users', which a step may rely on."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module == "django_agents.workflows.handler":
            break
        if not module.startswith("django_agents.") and _cleans_up(frame.f_code, frame.f_lasti):
            return True
        frame = frame.f_back
    return False


@lru_cache(maxsize=1024)
def _cleans_up(code: CodeType, offset: int) -> bool:
    bytecode = dis.Bytecode(code)
    entries = vars(bytecode)["exception_entries"]
    while entry := next((one for one in entries if one.start <= offset < one.end), None):
        offset = entry.target
        handler = [instruction for instruction in bytecode if instruction.offset >= offset]
        if handler[0].opname == "PUSH_EXC_INFO":
            first = next(
                one.opname
                for one in handler
                if one.opname.startswith(TELLING) or one.argval == "BaseException"
            )
            if first not in MATCHES:
                return True
    return False
