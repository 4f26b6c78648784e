from contextlib import suppress
from typing import Any

from django.contrib import messages
from django.contrib.admin.views.decorators import staff_member_required
from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from django_agents import InvalidTransition
from shop.agents import Shop
from shop.forms import RefundRequestForm
from shop.models import Order
from shop.refunds import STAGES, RefundRefused
from shop.samples import place_sample_order

ORDERS_PER_PAGE = 10

staff_only = staff_member_required(login_url="login")


@login_required
@never_cache
def home(request: HttpRequest) -> HttpResponse:
    """The page also fetches itself, whenever the agent says that something has moved on."""
    if not request.user.is_staff:
        return redirect("assistant")
    shop = Shop()
    orders = Order.objects.select_related("product").prefetch_related("notes")
    under_way = orders.filter(status__in=[Order.Status.REFUNDING, Order.Status.PAYING])
    only_refunds = request.GET.get("show") == "refunds"
    pages = Paginator(under_way if only_refunds else orders, ORDERS_PER_PAGE)
    page = pages.get_page(request.GET.get("page"))
    context = {
        "state": shop.state,
        "page": page,
        "cards": [card_for(order) for order in page],
        "only_refunds": only_refunds,
        "refunds_under_way": under_way.count(),
        "fiber": shop.get_fibers().first(),
    }
    return render(request, "shop/home.html", context)


@staff_only
@require_POST
def place_order(request: HttpRequest) -> HttpResponse:
    place_sample_order()
    return redirect("home")


@staff_only
@require_POST
def request_refund(request: HttpRequest, order_id: int) -> HttpResponse:
    form = RefundRequestForm(request.POST)
    if not form.is_valid():
        messages.error(request, f"No refund was requested. {form.errors['reason'][0]}")
        return back(request)
    # Whoever asks may not approve. A superuser may, so that one person can try the demo.
    asker = None if request.user.is_superuser else request.user.pk
    try:
        Shop().request_refund(Order(pk=order_id), form.cleaned_data["reason"], requested_by=asker)
    except RefundRefused as refusal:
        messages.error(request, str(refusal))
        return back(request)
    return back(request, f"#refund-{order_id}")


@staff_only
@require_POST
def finish_refund(request: HttpRequest, order_id: int) -> HttpResponse:
    if order := Order.objects.filter(pk=order_id).first():
        with suppress(InvalidTransition):  # A second click, or the run is still undoing.
            Shop().finish_refund(order)
    return back(request, f"#refund-{order_id}")


@staff_only
@require_POST
def start_import(request: HttpRequest) -> HttpResponse:
    Shop().start_import()
    return back(request, "#import")


def back(request: HttpRequest, anchor: str = "") -> HttpResponse:
    """To the page of orders that the form was on."""
    query = request.GET.urlencode()
    return redirect(f"{reverse('home')}{'?' if query else ''}{query}{anchor}")


def card_for(order: Order) -> dict[str, Any]:
    return {"order": order, "run": Shop().get_refund(order), "stages": STAGES}
