"""Agents and workflows for the admin to show."""

import asyncio

from django import forms

from django_agents import Agent, Approvers, Escalation, NonRetryableError, Retry, Workflow
from tests.support import stop_at_gate
from tests.testapp.models import Note, Order


def fail_while_broken(message="The carrier is down"):
    if not Note.objects.about("mended").exists():
        raise NonRetryableError(message)


def note(topic):
    return Note.objects.write(topic).topic


class AdminShop(Agent):
    initial_state = {"refunded": 0}

    def tidy(self, payload=None):
        note("tidied")

    def send_report(self, payload=None):
        fail_while_broken(payload or "The mail server is down")

    def crawl(self, payload, fiber):
        fiber.stash({"page": 3} if payload is None else payload)
        fiber.report_progress({"percent": 0.3, "message": payload or "Reading page 3"})
        fail_while_broken(payload or "The site is down")
        return "crawled"

    def crawl_slowly(self, payload, fiber):
        for page in (1, 2):
            fiber.report_progress({"percent": page / 2, "message": f"Reading page {page}"})
            stop_at_gate(f"page {page}")


class AdminImpatient(Agent):
    hung_timeout = 0.1

    def hold(self):
        stop_at_gate("callback")


class AdminListener(Agent):
    def on_workflow_complete(self, run, result):
        fail_while_broken("The ledger is locked")
        Note.objects.write("heard", text=str(run.result))

    def crawl(self, payload, fiber):
        return payload

    def on_fiber_complete(self, fiber):
        self.on_workflow_complete(fiber, None)


class AmountForm(forms.Form):
    amount = forms.DecimalField(max_value=100, decimal_places=2)
    reason = forms.CharField(label="Shown to the customer", required=False)


class AdminRefund(Workflow):
    forms = [AmountForm]

    def run(self, event, step):
        asked = dict(event.payload)
        if named := asked.pop("users", None):
            asked["approvers"] = Approvers(users=named)
        if order := asked.pop("order", None):
            asked["subject"] = Order.objects.get(pk=order)
        if "initial" in asked:
            asked["form"] = AmountForm
        if after := asked.pop("remind", None):
            asked["escalate"] = [Escalation(after=after)]
        decision = step.wait_for_approval(**asked)
        return {"metadata": decision.metadata, "reason": decision.reason}


class AdminShipping(Workflow):
    def run(self, event, step):
        step.do("reserve", note, "reserved", undo=lambda result: note("released"))
        self.report_progress({"percent": 0.5, "message": "Waiting for payment"})
        paid = step.wait_for_event("payment", "paid", timeout="3 days")
        step.do("pack", note, "packed")
        return paid.payload


class AdminLabel(Workflow):
    def run(self, event, step):
        step.do("weigh", note, "weighed")
        step.do("print", fail_while_broken)
        return "printed"


class AdminFlaky(Workflow):
    def run(self, event, step):
        step.do("call", lambda: 1 / 0, retry=Retry(3, delay="1 hour", max_delay="1 day"))


class AdminEcho(Workflow):
    def run(self, event, step):
        return step.do("echo", lambda: event.payload)


class AdminParrot(Workflow):
    """Puts its payload wherever a workflow can put text."""

    def run(self, event, step):
        text = event.payload
        step.do(text, lambda: {text: text})
        self.report_progress({"message": text})
        step.wait_for_event("listen", text)
        step.do("fail", fail_while_broken, text)


class AdminParent(Workflow):
    def run(self, event, step):
        child = step.start_workflow("start shipping", AdminShipping, None)
        return step.wait_for_workflow("shipping", child)


class AdminBatch(Workflow):
    def run(self, event, step):
        return step.map("square", lambda number: number**2, range(event.payload))


class AdminSingleFile(Workflow):
    concurrency = 1

    def run(self, event, step):
        step.sleep("rest", "2 days")


class AdminSignOff(Workflow):
    """A gather with a race inside."""

    def run(self, event, step):
        def legal(step):
            step.do("draft", note, "drafted")
            step.wait_for_approval("review", title="Legal review")
            step.do("file", note, "filed")

        def finance(step):
            step.do("draft", note, "invoiced")
            step.race(
                "outcome",
                {
                    "paid": lambda step: step.wait_for_event("payment", "paid"),
                    "late": lambda step: step.sleep("deadline", "3 days"),
                },
            )

        step.do("open", note, "opened")
        step.gather("sign-off", {"legal": legal, "finance": finance})
        step.wait_for_event("pick-up", "collected")


class AdminBrokenBranch(Workflow):
    def run(self, event, step):
        def printer(step):
            step.sleep("warm up", "1 hour")
            step.do("print", fail_while_broken)

        step.gather("ship", {"van": lambda step: step.sleep("drive", "1 day"), "label": printer})


class AdminWide(Workflow):
    """Its payload is the branches' names, and how many items each maps."""

    def run(self, event, step):
        labels, items = event.payload

        def work(step):
            step.map("square", lambda number: number**2, range(items))

        step.gather("all", dict.fromkeys(labels, work))


class AdminDeep(Workflow):
    def run(self, event, step):
        def descend(step, levels):
            if not levels:
                return step.do("bottom", note, "reached")
            return step.gather("level", {"x" * 40: lambda step: descend(step, levels - 1)})

        descend(step, event.payload)


class Declined(Exception):
    pass


def decline():
    error = Declined("No funds")
    error.code = 51
    raise error


class AdminPayment(Workflow):
    def run(self, event, step):
        step.patch("receipts")
        try:
            step.do("pay", decline, raises=Declined)
        except Declined:
            if event.payload == "unhandled":
                raise


class AdminAsync(Workflow):
    async def run(self, event, step):
        await asyncio.gather(step.sleep("slow", "2 hours"), step.sleep("quick", "1 hour"))
        try:
            async with asyncio.timeout(2 * 3600):
                await step.wait_for_event("answer", "answered")
        except TimeoutError:
            await step.do("give up", note, "gave up")


class AdminChat(Workflow):
    def run(self, event, step):
        message = step.wait_for_event("listen", "said")
        step.do("reply", note, "replied")
        if message.payload != "bye":
            step.continue_as_new()


class AdminCommittee(Workflow):
    def run(self, event, step):
        for number in range(event.payload):
            step.start_workflow("ask", AdminRefund, {"title": f"Member {number}"})
        step.wait_for_approval(title="Chair")
