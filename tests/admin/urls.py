"""A second admin site, as a project with its own would have it."""

from django.contrib import admin
from django.urls import path

from django_agents.admin import ApprovalInline, register
from tests.testapp.models import Order


class OrderAdmin(admin.ModelAdmin):
    inlines = [ApprovalInline]


office = admin.AdminSite(name="office")
office.register(Order, OrderAdmin)
register(office)

urlpatterns = [path("admin/", admin.site.urls), path("office/", office.urls)]
