"""Keeps the app's own queries out of a project's traces, where each would begin a new one."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


def untraced(function: Callable[..., T], /, *args: Any) -> T:
    if "opentelemetry.trace" not in sys.modules:  # Then nothing is instrumented.
        return function(*args)
    from opentelemetry import context

    token = context.attach(_quiet_context())
    try:
        return function(*args)
    finally:
        context.detach(token)


@cache
def _quiet_context() -> Any:
    from opentelemetry import context, trace

    # Current instrumentors look for this key. Older ones get a parent that is not sampled.
    quiet = context.set_value("suppress_instrumentation", True, context.Context())
    parent = trace.NonRecordingSpan(trace.SpanContext(trace_id=1, span_id=1, is_remote=False))
    return trace.set_span_in_context(parent, quiet)
