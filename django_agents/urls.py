"""The pages for approvers: `path("", include("django_agents.urls"))`."""

from django.urls import path

from django_agents.pages.approvals import views

app_name = "django_agents"
urlpatterns = [
    path("approvals/", views.listing, name="inbox"),
    path("approvals/export/", views.export, name="export"),
    path("approvals/<int:id>/", views.approval, name="approval"),
    path("approvals/<int:id>/files/<slug:token>/", views.approval, name="approval_file"),
]
