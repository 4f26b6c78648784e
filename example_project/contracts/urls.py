from django.urls import path

from contracts import views

urlpatterns = [
    path("", views.contracts, name="contracts"),
    path("<uuid:id>/revise/", views.revise, name="revise-contract"),
]
