"""A test as the project's authors would write it."""

from django.db import connection
from django_tenants.test.cases import TenantTestCase
from django_tenants.utils import schema_context

from django_agents.testing import AgentsTestMixin

from .agents import Probe
from .models import Sighting


class Kit(AgentsTestMixin, TenantTestCase):
    def test_runs_each_callback_in_its_schema_and_comes_back(self):
        Probe("kit").queue("callback", "test")
        with schema_context("public"):
            Probe("kit").queue("callback", "public")
        self.agents.drain()
        seen = set(Sighting.objects.values_list("batch", "schemas"))
        assert seen == {("test", "test"), ("public", "public")}
        assert connection.tenant is self.tenant
