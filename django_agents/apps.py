from importlib import import_module

from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules
from django.utils.translation import gettext_lazy as _


class DjangoAgentsConfig(AppConfig):
    name = "django_agents"
    verbose_name = _("Agents")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        # Importing these gives the engine its handlers.
        for layer in ("schedules", "fibers", "workflows", "retention"):
            import_module(f"django_agents.{layer}.handler")
        import_module("django_agents.checks").register_all()
        autodiscover_modules("agents")
