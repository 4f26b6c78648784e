from django.core.management import call_command
from django.db.migrations.loader import MigrationLoader

# A release adds to this list. It never edits, renames or squashes away what is there.
MIGRATIONS = ["0001_initial", "0002_plain_names"]


def test_there_are_no_migrations_but_the_listed_ones():
    found = MigrationLoader(None).disk_migrations
    assert sorted(name for app, name in found if app == "django_agents") == MIGRATIONS


def test_the_migrations_match_the_models(db):
    call_command("makemigrations", "django_agents", "--check", "--dry-run", verbosity=0)
