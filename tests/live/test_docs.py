import re
from types import SimpleNamespace

from django.contrib.auth.models import User

from tests.live.agents import LiveRoom
from tests.live.clients import text_of
from tests.live.docs import Inbox, example
from tests.support.processes import REPOSITORY


def test_the_inbox_admits_only_its_owner(sockets, client):
    clerk = User.objects.create(username="clerk")
    client.force_login(clerk)
    cookie = f"sessionid={client.cookies['sessionid'].value}"
    Inbox(clerk.pk).set_state({"unread": 3})

    assert sockets.open(Inbox(clerk.pk), cookie=cookie).call("mark_read", 1)["result"] == "clerk"
    assert Inbox(clerk.pk).state == {"unread": 2}
    assert sockets.open(Inbox(clerk.pk + 1), cookie=cookie).rest()[1].code == 4403


def test_the_draft_streams(db, agents, script):
    @script
    def draft():
        example("def draft_reply").draft_reply(SimpleNamespace(stream=iter), "Hello")

    LiveRoom().queue("perform", draft)
    agents.drain()

    assert text_of(agents.frames(LiveRoom())) == "Hello"


def test_the_reference_has_every_type_of_frame_that_the_code_spells_out():
    package = REPOSITORY / "django_agents"
    code = "".join(
        path.read_text()
        for folder in ("live", "sockets")
        for path in (package / folder).glob("*.py")
    )
    spelled = set(re.findall(r'(?:"type": ?|type=)"(\w+)"', code)) - {"ring"}
    listed = re.findall(r"^\| `(\w+)` \|", (REPOSITORY / "docs" / "frames.md").read_text(), re.M)

    assert {"stream", "gap", "error"} <= spelled <= set(listed)
