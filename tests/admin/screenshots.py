"""Renews the manual's pictures of the pages. It needs Pillow: pytest tests/admin/screenshots.py"""

import io
from datetime import timedelta
from decimal import Decimal

import pytest
from django.contrib.auth.models import Group
from PIL import Image

from django_agents import Agent, NonRetryableError, Retry, Workflow, current
from django_agents.database.clock import clock
from django_agents.models import WorkflowRun
from tests.admin.pages import OVERVIEW, ask, beating, url
from tests.admin.test_browser import connections_by_thread, tab
from tests.pages.work import PagePayout
from tests.support.processes import REPOSITORY

__all__ = ["connections_by_thread", "tab"]

RUNS_BY_HOUR = "44 52 57 49 41 33 25 17 11 7 5 6 9 15 24 37 50 62 71 77 68 59 54 31"


class Kiln(Agent):
    def send_receipt(self):
        raise NonRetryableError("The mail server is down")


class CardDeclined(NonRetryableError):
    pass


@pytest.fixture
def shoot(tab):
    def shoot(name, path, part="#content", width=1280, height=900, unfold=None):
        tab.page.set_viewport_size({"width": width, "height": height})
        tab.open(path)
        if unfold:
            tab.page.locator("summary", has_text=unfold).click()
            tab.page.mouse.move(0, 0)
        box = tab.page.locator(part).bounding_box()
        picture = Image.open(io.BytesIO(tab.page.screenshot(clip=box, animations="disabled")))
        palette = picture.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=2)
        palette.save(REPOSITORY / f"docs/images/{name}.png", optimize=True)

    return shoot


def test_operating(agents, shoot):
    def work(seconds, result=None):
        agents.travel_to(clock.now() + timedelta(seconds=seconds))
        return result

    def charge(trouble):
        work(4)
        if trouble == "declined":
            raise CardDeclined("The card has no funds")
        if trouble or current().attempt < 3:
            raise ConnectionError(trouble or "The gateway did not answer")
        return {"charge": "ch_81723", "amount": Decimal("84.50")}

    class Fulfilment(Workflow):
        def run(self, event, step):
            step.do("reserve stock", work, 6)
            step.do("charge card", charge, event.payload, retry=Retry(3, delay="5 seconds"))
            step.sleep("cooling off", "30 seconds")
            step.do("print label", work, 9)
            self.report_progress({"percent": 0.7, "message": "Waiting for the carrier"})
            step.wait_for_event("pick-up", "collected", timeout="2 days")

    class Contract(Workflow):
        def run(self, event, step):
            def legal(step):
                step.do("draft terms", work, 3)
                step.wait_for_approval("review", title="Review the terms for Clay Ltd")

            def finance(step):
                step.do("send invoice", work, 2)
                ends = {
                    "paid": lambda step: step.wait_for_event("payment", "paid"),
                    "late": lambda step: step.sleep("deadline", "3 days"),
                }
                step.race("outcome", ends)
                step.do("book payment", work, 2)

            step.do("reserve stock", work, 2)
            step.gather("sign-off", {"legal": legal, "finance": finance})

    shop = Kiln("berlin")
    shop.queue(shop.send_receipt)
    for number in range(1000, 1024):
        trouble = f"Order {number}: the gateway answered HTTP 503" if number % 8 else "declined"
        shop.run_workflow(Fulfilment, trouble, workflow_id=f"order-{number}")
        agents.advance("7 minutes", raise_errors=False)
    ask(agents, "Refund 84.50 for order 1017", timeout="3 hours")
    ask(agents, "Refund 19.90 for order 1021", timeout="3 days")
    beating()

    run = shop.run_workflow(Fulfilment, None, workflow_id="order-1042")
    agents.advance("2 minutes")
    shoot("admin-run", url(run), unfold="charge card")

    contract = Contract.start()
    agents.advance("15 seconds")
    contract.deliver_event("paid")
    agents.advance("20 seconds")
    shoot("admin-branches", url(contract), "#ag-timeline")

    ends = [
        clock.now() - timedelta(hours=23 - hour)
        for hour, count in enumerate(RUNS_BY_HOUR.split())
        for _ in range(int(count))
    ]
    WorkflowRun.objects.bulk_create(
        WorkflowRun(workflow_id=f"{n}", status="complete", created_at=end, finished_at=end)
        for n, end in enumerate(ends)
    )
    shoot("admin-overview", OVERVIEW, height=760)
    shoot("admin-failures", f"{url(WorkflowRun)}failures/")


@pytest.mark.urls("tests.pages.urls")
def test_deciding(agents, shoot, tab, staff):
    clerk, manager = staff("clerk"), staff("manager")
    Group.objects.create(name="Finance").user_set.add(clerk, manager)
    terms = {
        "title": "Pay out 100.00 for the trade fair",
        "details": {"supplier": "Clay Ltd", "purpose": "Stand at the spring fair"},
        "outcomes": {"changes": "Request changes"},
    }
    run = PagePayout.start(terms | {"quorum": 2, "timeout": "3 days"})
    agents.drain()
    approval = run.approvals.get()
    approval.approve(by=manager, metadata={"amount": "40.00", "centre": "c1"})
    tab.log_in(clerk.client)
    shoot("admin-decision", url(approval), height=960)
    shoot("inbox-decision", f"/approvals/{approval.pk}/", "body", width=1100)
