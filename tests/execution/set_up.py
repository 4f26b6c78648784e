"""What a project does once, when it starts."""

import sentry_sdk
from django.db.backends.signals import connection_created

from tests.execution.careless import set_up

connection_created.connect(set_up)
sentry_sdk.set_tag("region", "north")
