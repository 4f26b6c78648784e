import re
from datetime import timedelta

from django_agents.models import TaskRecord
from tests.support.processes import REPOSITORY
from tests.tasks.jobs import framework


def test_the_page_does_what_it_says(agents, settings, module):
    page = (REPOSITORY / "docs/tasks.md").read_text()
    configuration, tasks, view, *more = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(configuration, names := {})
    settings.TASKS = names["TASKS"]
    shop = vars(
        module("shop_tasks", "\n".join([tasks, *more]).replace("django.tasks", framework.__name__))
    )
    exec(view, shop)
    assert shop["reindex"].enqueue(7).id == shop["reindex"].enqueue(product_id=7).id
    assert shop["send_code"].enqueue(7, "1234").id == shop["send_code"].enqueue(7, "5678").id
    exported = shop["export"].enqueue(3)
    assert shop["stop_export"](shop["export"].enqueue(3).id)
    agents.advance(timedelta(hours=25))
    assert shop["resize"].get_result(shop["result"].id).return_value == "7-200.jpg"
    tick = TaskRecord.objects.filter(path="shop_tasks.clear_carts").first()
    assert shop["clear_carts"].get_result(tick.result_id).return_value == "cleared"
    assert shop["export"].get_result(exported.id).status == "SUCCESSFUL"
