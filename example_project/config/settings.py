"""With an empty environment, a demo on SQLite. With DATABASE_URL, a production site.

docs/deployment.md lists the variables.
"""

import logging
import re
from pathlib import Path
from typing import Any

import dj_database_url
from django.core.management.utils import get_random_secret_key

from config import environment as env

BASE_DIR = Path(__file__).resolve().parent.parent

# The demo's database and key. Delete this folder to start afresh.
DATA_DIR = Path(env.text("SHOP_DATA_DIR") or BASE_DIR / "data")

DEBUG = env.flag("SHOP_DEBUG", default=not env.text("DATABASE_URL"))

if DEBUG:
    DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)
    _key_file = DATA_DIR / "secret-key"
    if not _key_file.exists():
        _key_file.write_text(get_random_secret_key())
    SECRET_KEY = env.text("SHOP_SECRET_KEY") or _key_file.read_text()
    _hosts = env.text("SHOP_ALLOWED_HOSTS") or "127.0.0.1,localhost"
    _database_url = env.text("DATABASE_URL")
    # The work of a killed worker resumes after 5 seconds instead of 30.
    DJANGO_AGENTS = {"WORKER_TIMEOUT": 5}
else:
    SECRET_KEY = env.required("SHOP_SECRET_KEY")
    _hosts = env.required("SHOP_ALLOWED_HOSTS")
    _database_url = env.required("DATABASE_URL")

ALLOWED_HOSTS = _hosts.replace(",", " ").split()

# Behind a proxy that ends TLS, and that always sets X-Forwarded-Proto itself.
if env.flag("SHOP_HTTPS", default=not DEBUG):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_HSTS_SECONDS = 3600
    # HSTS for subdomains and for browsers' preload lists is up to the owner of the domain.
    SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]

_database: Any = {
    "ENGINE": "django.db.backends.sqlite3",
    "NAME": DATA_DIR / "shop.sqlite3",
}
if _database_url:
    _database = dj_database_url.parse(_database_url, conn_health_checks=True)
if "postgresql" in _database["ENGINE"]:
    # Under ASGI each request has a new thread, so only a pool reuses and bounds connections.
    _database.setdefault("OPTIONS", {})["pool"] = {"min_size": 2, "max_size": 10, "timeout": 5}
elif "sqlite" in _database["ENGINE"]:
    # The web server and the worker both write: let them take turns instead of failing.
    _database["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",
        "timeout": 20,
        "init_command": "PRAGMA journal_mode=WAL",
    }
DATABASES = {"default": _database}

if _redis_url := env.text("REDIS_URL"):
    CHANNEL_LAYERS = {
        "default": {
            "BACKEND": "channels_redis.core.RedisChannelLayer",
            "CONFIG": {"hosts": [{"address": _redis_url, "socket_timeout": 15}]},
        }
    }

# The assistant. Without a URL and a model it contacts nothing.
OPENAI_BASE_URL = env.text("OPENAI_BASE_URL")
OPENAI_MODEL = env.text("OPENAI_MODEL")
OPENAI_API_KEY = env.text("OPENAI_API_KEY")

# Daphne serves no static files by itself. In production ServeStatic serves the collected ones.
STATIC_URL = "static/"
if not DEBUG:
    STATIC_ROOT = env.text("SHOP_STATIC_ROOT") or BASE_DIR / "collected"
    STORAGES = {
        "default": {"BACKEND": "django.core.files.storage.FileSystemStorage"},
        "staticfiles": {"BACKEND": "servestatic.storage.CompressedManifestStaticFilesStorage"},
    }
    # Without DEBUG, Django would only mail its errors.
    LOGGING = {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"plain": {"format": "%(levelname)s %(name)s %(message)s"}},
        "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
        "root": {"handlers": ["console"], "level": "WARNING"},
    }

# The worker logs a line for each outcome. Leave out the checks, which would bury the rest.
logging.getLogger("django_agents").addFilter(
    lambda record: (
        record.levelno > logging.INFO
        or not re.search("take_stock|check_refunds", record.getMessage())
    )
)

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "servestatic",
    "django_agents",
    "shop",
    "assistant",
]
MIDDLEWARE = [
    "config.health.probes",
    "django.middleware.security.SecurityMiddleware",
    "servestatic.middleware.ServeStaticMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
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

ROOT_URLCONF = "config.urls"
LOGIN_URL = "login"
LOGIN_REDIRECT_URL = LOGOUT_REDIRECT_URL = "home"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
