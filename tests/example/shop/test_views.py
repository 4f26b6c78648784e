import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.management import call_command
from shop.agents import Shop
from shop.samples import place_sample_order

from django_agents.models import Approval


@pytest.mark.parametrize(
    "path", ["", "assistant/", "orders/", "orders/1/finish/", "orders/1/refund/", "import/"]
)
def test_a_visitor_is_sent_to_sign_in(client, path):
    assert client.post(f"/{path}").url == f"/login/?next=/{path}"


def test_a_reason_that_is_too_long_is_explained_and_starts_nothing(admin_client, order):
    response = admin_client.post(f"/orders/{order.pk}/refund/", {"reason": "x" * 201}, follow=True)

    assert "at most 200 characters" in response.text
    assert not Shop().get_workflows().exists()


def test_the_orders_admin_page_shows_its_approval(agents, admin_client, order, staff_in):
    staff_in("Finance"), staff_in("Managers")
    admin_client.post(f"/orders/{order.pk}/refund/")
    agents.drain()

    response = admin_client.get(f"/admin/shop/order/{order.pk}/change/")

    assert f"Refund €64.00 for order {order.pk}" in response.text


def test_every_order_can_be_reached_and_a_request_returns_to_its_page(admin_client, order):
    for _ in range(10):
        place_sample_order()
    card = f'id="refund-{order.pk}"'
    assert card not in admin_client.get("/").text

    response = admin_client.post(f"/orders/{order.pk}/refund/?page=2")

    assert response.url == f"/?page=2#refund-{order.pk}"
    assert card in admin_client.get(response.url).text
    assert admin_client.get("/?show=refunds").text.count("<article") == 1
    assert "Refunds under way (1)" in admin_client.get("/").text


def test_a_stale_page_is_told_why_it_starts_no_refund(admin_client, order):
    path = f"/orders/{order.pk}/refund/"
    admin_client.post(path)
    assert "already under way" in admin_client.post(path, follow=True).text

    order.delete()
    assert "no longer exists" in admin_client.post(path, follow=True).text


def test_a_total_cannot_be_edited_below_what_was_paid_back(order):
    order.refunded, order.total = 40, 20

    with pytest.raises(ValidationError, match="below the €40"):
        order.full_clean()


def test_the_migrations_match_the_models(db, capsys):
    call_command("makemigrations", "shop", check=True)

    assert "No changes detected" in capsys.readouterr().out


def test_staff_cannot_approve_the_refund_that_they_asked_for(agents, client, order, staff_in):
    client.force_login(finance := staff_in("Finance"))
    client.post(f"/orders/{order.pk}/refund/")
    agents.drain()

    with pytest.raises(PermissionDenied):
        Approval.objects.get().approve(by=finance)


@pytest.mark.parametrize(("refunded", "is_editable"), [(0, True), (40, False)])
def test_the_goods_are_fixed_once_a_refund_is_approved(admin_client, order, refunded, is_editable):
    order.refunded = refunded
    order.save()

    form = admin_client.get(f"/admin/shop/order/{order.pk}/change/").context["adminform"].form

    assert ["product" in form.fields, "quantity" in form.fields] == [is_editable] * 2
