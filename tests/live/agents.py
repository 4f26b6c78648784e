"""The agents of these tests. Web servers and workers import them too."""

import asyncio
import itertools

from django.core.exceptions import PermissionDenied
from django.db import transaction

from django_agents import Agent, Retry, RpcError, Workflow, current, rpc
from tests.support.gates import stop_at_gate
from tests.testapp.models import Note

# What `LiveScript` and `LiveRoom.perform` run, in the test's own process, by name.
scripts = {}


class LiveClosed(Agent):
    def speak(self):
        current().stream("unheard")


class LiveStaff(Agent):
    def can_connect(self, user, scope):
        if self.name == "broken":
            raise ValueError("a bug in can_connect")
        if self.name == "denied":
            raise PermissionDenied
        return user.is_staff

    @rpc
    def whoami(self):
        return current().user.get_username()


class LiveMembers(Agent):
    """For users who are logged in. The instance "club" also wants a permission."""

    def can_connect(self, user, scope):
        if self.name == "club":
            return user.has_perm("auth.view_group")
        return user.is_authenticated

    def can_set_state(self, user):
        return True

    def on_message(self, connection, message):
        Note.objects.write("acted")

    @rpc
    def act(self):
        Note.objects.write("acted")

    @rpc
    def change_password(self):
        current().user.set_password("another")
        current().user.save()

    @rpc
    def user_attribute(self, name):
        return getattr(current().user, name)


class LiveRoom(Agent):
    initial_state = {"count": 0}
    retry = Retry(attempts=2, delay=0)

    async def can_connect(self, user, scope):
        return True

    def can_set_state(self, user):
        return self.name != "locked"

    def validate_state(self, state, source):
        if state == "negative":
            raise RpcError("The count cannot be negative.")
        if state == "buggy":
            raise KeyError("secret detail")

    def perform(self, name, fiber=None):
        return scripts[name]()

    def count_up(self, total, fiber):
        for number in range(1, total + 1):
            if number == total // 2:
                stop_at_gate("halfway")
            fiber.report_progress({"message": f"<b>{number}</b>", "percent": number / total})

    @rpc
    def add(self, a, b):
        return a + b

    @rpc
    async def aadd(self, a, b):
        await self.aset_state({"count": a + b})
        return a + b

    @rpc
    def letters(self, word):
        yield from word
        return len(word)

    @rpc
    async def aletters(self, word):
        for letter in word:
            await asyncio.sleep(0)
            yield letter

    @rpc
    def endless(self):
        try:
            for number in itertools.count():
                yield [number, "x" * 10_000]
        finally:
            Note.objects.write("endless", number=number)

    @rpc
    async def silent(self):
        try:
            yield "once"
            await asyncio.Event().wait()
        finally:
            await Note.objects.acreate(topic="silent")

    @rpc
    def fail(self, how):
        raise {
            "politely": RpcError("Out of stock."),
            "badly": ValueError("secret detail"),
            "exit": SystemExit("secret detail"),
            "stop": StopIteration("secret detail"),
        }[how]

    @rpc
    def run_script(self, name):
        return scripts[name]()

    @rpc
    def count_notes(self):
        return Note.objects.count()

    @rpc
    def unsendable(self):
        return {1, 2}

    @rpc
    def slow(self):
        stop_at_gate("slow")
        with transaction.atomic():
            self.set_state("slow is done")


class LiveHooks(Agent):
    def can_connect(self, user, scope):
        return True

    def on_connect(self, connection):
        if self.name == "broken":
            raise ValueError("a bug in on_connect")
        connection.send({"type": "welcome"})

    async def on_message(self, connection, message):
        if message == "goodbye":
            connection.send({"type": "farewell"})
            connection.close(4000, "é" * 100)
        elif message == "fail":
            raise ValueError("secret detail")
        else:
            connection.send({"type": "echo", "message": message})

    def on_close(self, connection):
        Note.objects.write("closed", self.name)


class LiveScript(Workflow):
    retry = Retry(attempts=2, delay=0)

    def run(self, event, step):
        return scripts[event.payload](self, step)


class LiveEvents(Workflow):
    def run(self, event, step):
        for one in event.payload:
            step.send_event(one)


class LiveReview(Workflow):
    def run(self, event, step):
        self.report_progress({"message": "Waiting", "percent": 0.5})
        step.wait_for_approval(title="Refund", details={"secret": "details"})
        return "secret result"


class LiveStory(Workflow):
    """Streams numbered words, and stops halfway until the test lets it go on."""

    def run(self, event, step):
        step.do("tell", tell, *event.payload)
        step.update_agent_state("told")


def word(number, padding=0):
    return f"{number}{'x' * padding} "


def tell(total, padding):
    for number in range(total):
        if number == total // 2:
            stop_at_gate("halfway")
        current().stream(word(number, padding))
