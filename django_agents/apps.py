"""What Django does for the app when it starts."""

from importlib import import_module

from django.apps import AppConfig, apps
from django.utils.translation import gettext_lazy as _

from django_agents.core import greenlets
from django_agents.core.autodiscovery import import_from_each_app
from django_agents.core.logs import LogFilter, logger


class DjangoAgentsConfig(AppConfig):
    name = "django_agents"
    verbose_name = _("Agents")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        logger.addFilter(LogFilter())
        import_module("django_agents.checks").register_all()
        if apps.is_installed("django_tenants"):
            import_module("django_agents.contrib.tenants.startup").start()
        if not apps.is_installed("django.contrib.auth"):
            return  # A check says so, which it could not if the imports below failed first.
        # Importing these registers their handlers.
        for kind in ("schedules", "fibers", "workflows", "operations", "retention"):
            import_module(f"django_agents.{kind}.handler")
        import_module("django_agents.live.revocations").follow_logins()
        greenlets.keep_loops_apart()  # For async views, whose loop Django starts.
        import_from_each_app("agents")
        import_module("django_agents.tasks.startup").start()
