"""System checks. The ids that begin 0 are about settings, 1 the database, and 2 the classes."""

from django.core.checks import Tags, register

from django_agents.checks import database, definitions, project


def register_all() -> None:
    for check in (
        project.check_settings,
        project.check_requirements,
        project.check_approval_emails,
        project.check_channel_layers,
        database.check_database,
        definitions.check_labels,
        definitions.check_declared_schedules,
        definitions.check_limits,
        definitions.check_framework,
        definitions.check_skipped_modules,
        definitions.check_declared_tasks,
    ):
        register(check, "django_agents")
    register(database.check_server, Tags.database)
