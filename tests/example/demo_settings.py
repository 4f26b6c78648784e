"""The example's own settings, with its waits for outside services in the hands of the test."""

from config.settings import *  # noqa: F403
from shop import services

from tests.support import stop_at_gate

services.call = lambda request, seconds: stop_at_gate(request)
