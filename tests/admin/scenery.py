"""One row of each kind, for the tests that visit every page."""

from types import SimpleNamespace

from django_agents.models import AgentInstance, Approval
from tests.admin.pages import OVERVIEW, beating, url
from tests.admin.work import AdminLabel, AdminParent, AdminRefund, AdminShop


def populate(agents, approver, name="berlin"):
    shop = AdminShop(name)
    shop.set_state({"refunded": 3})
    scene = SimpleNamespace(
        waiting=shop.run_workflow(AdminParent),
        errored=shop.run_workflow(AdminLabel),
        cron=shop.schedule("0 3 * * *", shop.tidy),
        failed=shop.queue(shop.send_report),
        fiber=shop.spawn_fiber(shop.crawl),
        worker=beating(),
        instance=AgentInstance.objects.get(name=name),
    )
    refund = shop.run_workflow(AdminRefund, {"title": "Refund", "users": [approver.pk]})
    agents.drain(raise_errors=False)
    scene.approval = Approval.objects.get(run_id=refund.pk)
    return scene


def pages_of(*rows):
    """The overview, and the list and page of each row."""
    return [OVERVIEW, *dict.fromkeys(url(type(row)) for row in rows), *map(url, rows)]
