"""The shop, on the database of the test suite."""

from tests.settings import *  # noqa: F403
from tests.settings import INSTALLED_APPS

INSTALLED_APPS = ["contracts", *INSTALLED_APPS, "shop", "assistant"]
ROOT_URLCONF = "config.urls"
LOGIN_URL = "login"
OPENAI_BASE_URL = OPENAI_MODEL = OPENAI_API_KEY = ""
