"""Sets up the real SDKs in a process, with each span and event appended to a file."""

import json
import os
import re
from functools import partial
from pathlib import Path

import sentry_sdk
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from sentry_sdk.transport import Transport

from tests.support.processes import REPOSITORY

DIRECTORY = Path(os.environ["TEST_EXPORTS"])


class Lines:
    def __init__(self, name):
        self.path = DIRECTORY / name

    def write(self, line):
        with self.path.open("a") as file:
            file.write(line)

    def flush(self):
        pass


def span_line(span):
    return json.dumps(json.loads(span.to_json()) | {"pid": os.getpid()}) + "\n"


class ToFile(Transport):
    def capture_envelope(self, envelope):
        if (event := envelope.get_event()) is not None:
            Lines("events").write(json.dumps(event) + "\n")


provider = TracerProvider()
exporter = ConsoleSpanExporter(out=Lines("spans"), formatter=span_line)
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)

# Sentry is set up by the code in the docs, with nowhere to send to but the file.
sentry_sdk.init = partial(sentry_sdk.init, dsn="", transport=ToFile(), release="test")
page = (REPOSITORY / "docs/observability.md").read_text()
exec(re.search(r"```python\n(import logging.*?)```", page, re.DOTALL)[1], {})
