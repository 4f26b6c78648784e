"""The examples of the pages on live updates, run as they stand."""

from types import SimpleNamespace

from tests.support.manual import blocks


def example(containing, **names):
    (code,) = [one for one in blocks("live.md") + blocks("reference/live.md") if containing in one]
    names["__name__"] = __name__
    code = code.replace("from shop.agents import Inbox", "")
    exec(code.replace("(Agent)", '(Agent, label="LiveInbox")'), names)
    return SimpleNamespace(**names)


Inbox = example("class Inbox").Inbox
inbox_events = example("def inbox_events", Inbox=Inbox).inbox_events
