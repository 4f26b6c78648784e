"""Settings for the test suite, and for the processes that its tests start.

TEST_DATABASE               sqlite (the default), postgresql or mysql
TEST_DATABASE_HOST, _PORT, _USER, _PASSWORD
TEST_REDIS_URL              for the tests marked `redis`

`tests.support.workers.child_environment` sets the rest, so that a child joins the test:

TEST_DATABASE_NAME          an existing database to use
TEST_DATABASE_OVERRIDES     JSON, merged into DATABASES["default"]
TEST_SETTINGS               JSON, Django settings to replace
TEST_MODULES                comma-separated modules to import at start-up
"""

import json
import os
import tempfile
import uuid
from pathlib import Path

import django
from django.core.exceptions import ImproperlyConfigured


def _server(engine, *, name, user, port, **options):
    return {
        "ENGINE": f"django.db.backends.{engine}",
        "NAME": name,
        "HOST": os.environ.get("TEST_DATABASE_HOST", "127.0.0.1"),
        "PORT": os.environ.get("TEST_DATABASE_PORT", port),
        "USER": os.environ.get("TEST_DATABASE_USER", user),
        "PASSWORD": os.environ.get("TEST_DATABASE_PASSWORD", ""),
        "OPTIONS": options,
        "TEST": {"NAME": _unique_name},
    }


# Runs that share a server must not share a database.
_unique_name = f"test_agents_{uuid.uuid4().hex[:12]}"

_databases = {
    "sqlite": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": ":memory:",
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "timeout": 20,
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
        },
        # A file, because threads and processes share it.
        "TEST": {"NAME": str(Path(tempfile.gettempdir(), f"{_unique_name}.sqlite3"))},
    },
    "postgresql": _server("postgresql", name="postgres", user="postgres", port="5432"),
    "mysql": _server("mysql", name="", user="root", port="3306", charset="utf8mb4"),
}
_databases["mysql"]["TEST"]["CHARSET"] = "utf8mb4"

TEST_DATABASE = os.environ.get("TEST_DATABASE", "").strip().lower() or "sqlite"
if TEST_DATABASE not in _databases:
    raise ImproperlyConfigured(
        f"TEST_DATABASE is {TEST_DATABASE!r}. Choose one of: {', '.join(_databases)}."
    )
TEST_REDIS_URL = os.environ.get("TEST_REDIS_URL", "redis://127.0.0.1:6379")

DATABASES = {"default": _databases[TEST_DATABASE]}
if "TEST_DATABASE_NAME" in os.environ:
    DATABASES["default"]["NAME"] = os.environ["TEST_DATABASE_NAME"]
DATABASES["default"].update(json.loads(os.environ.get("TEST_DATABASE_OVERRIDES", "{}")))

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "channels",
    "django_agents",
    "tests.testapp",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    },
]

SECRET_KEY = "only-for-tests"
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "testserver"]
ROOT_URLCONF = "tests.urls"
STATIC_URL = "/static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
USE_TZ = True
TIME_ZONE = "Europe/Berlin"

_mail_backend = "django.core.mail.backends.locmem.EmailBackend"
if django.VERSION >= (6, 1):
    MAILERS = {"default": {"BACKEND": _mail_backend}}
else:
    EMAIL_BACKEND = _mail_backend

globals().update(json.loads(os.environ.get("TEST_SETTINGS", "{}")))
