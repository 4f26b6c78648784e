"""With DEBUG on, warns of a database write in `run` outside any step."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from django.conf import settings
from django.db import connections

from django_agents.core.logs import logger
from django_agents.workflows.loaded import LoadedRun

WRITE = re.compile(r"\s*(INSERT|UPDATE|DELETE|REPLACE|MERGE)\b", re.IGNORECASE)


@contextmanager
def warn_of_stray_writes(loaded: LoadedRun) -> Iterator[None]:
    warned: set[tuple[str, int]] = set()

    def inspect(execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        if not loaded.own_writes and WRITE.match(str(sql)):
            line = _line_in_workflow(loaded)
            if line is not None and line not in warned:
                warned.add(line)
                logger.warning(
                    "%s:%d writes to the database outside any step, so every replay of %s repeats "
                    "the write. Move it into step.do or step.atomic.",
                    *line,
                    loaded.run.workflow,
                )
        return execute(sql, *rest)

    vars(inspect)["is_the_apps_own"] = True
    with ExitStack() as stack:
        for connection in connections.all() if settings.DEBUG else ():
            stack.enter_context(connection.execute_wrapper(inspect))
        yield


def _line_in_workflow(loaded: LoadedRun) -> tuple[str, int] | None:
    """The innermost line that is running in a method of the workflow."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        is_ours = frame.f_globals.get("__name__", "").startswith("django_agents.")
        if not is_ours and frame.f_locals.get("self") is loaded.workflow:
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None
