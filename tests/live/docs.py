"""The examples of docs/live.md, run as they stand."""

import re
from types import SimpleNamespace

from tests.support.processes import REPOSITORY


def example(containing, **names):
    page = (REPOSITORY / "docs" / "live.md").read_text()
    (code,) = [
        code for code in re.findall(r"```python\n(.*?)```", page, re.S) if containing in code
    ]
    names["__name__"] = __name__
    exec(code.replace("(Agent)", '(Agent, label="LiveInbox")'), names)
    return SimpleNamespace(**names)


Inbox = example("class Inbox").Inbox
inbox_events = example("def inbox_events", Inbox=Inbox).inbox_events
