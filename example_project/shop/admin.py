from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from django_agents.admin import ApprovalInline
from shop.models import Order, Product


@admin.register(Order)
class OrderAdmin(admin.ModelAdmin):
    list_display = ["__str__", "customer", "product", "quantity", "total", "status", "refunded"]
    list_filter = ["status"]
    readonly_fields = ["status", "refunded"]
    autocomplete_fields = ["customer", "product"]
    inlines = [ApprovalInline]

    def get_readonly_fields(self, request: HttpRequest, obj: Order | None = None) -> list[str]:
        """Once a refund is approved, these goods are what goes back into stock."""
        return [*self.readonly_fields, *(["product", "quantity"] if obj and obj.refunded else [])]

    def has_delete_permission(self, request: HttpRequest, obj: Order | None = None) -> bool:
        is_paying = obj is not None and obj.status == Order.Status.PAYING
        return not is_paying and super().has_delete_permission(request, obj)

    def save_model(self, request: HttpRequest, obj: Order, form: Any, change: bool) -> None:
        # Only what was edited: a refund may have moved on since the row was read.
        obj.save(update_fields=form.changed_data if change else None)


@admin.register(Product)
class ProductAdmin(admin.ModelAdmin):
    list_display = ["sku", "name", "price", "stock"]
    ordering = ["sku"]
    search_fields = ["sku", "name"]
