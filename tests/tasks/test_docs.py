from django_agents.models import TaskRecord
from tests.support.manual import read

__all__ = ["read"]


def test_the_page_does_what_it_says(agents, settings, read):
    shop = read("tasks.md")
    assert shop.TASKS == settings.TASKS
    assert shop.reindex.enqueue(7).id == shop.reindex.enqueue(product_id=7).id
    assert shop.send_code.enqueue(7, "1234").id == shop.send_code.enqueue(7, "5678").id
    exported = shop.export.enqueue(3)
    assert shop.stop_export(shop.export.enqueue(3).id)
    agents.advance("25 hours")
    assert shop.resize.get_result(shop.result.id).return_value == "7-200.jpg"
    tick = TaskRecord.objects.filter(path__endswith="clear_carts").first()
    assert shop.clear_carts.get_result(tick.result_id).return_value == "cleared"
    assert shop.export.get_result(exported.id).status == "SUCCESSFUL"
