from django.db import models
from django_tenants.models import DomainMixin, TenantMixin


class Client(TenantMixin):
    auto_drop_schema = True


class Domain(DomainMixin):
    pass


class Sighting(models.Model):
    """Where a piece of work found itself."""

    batch = models.TextField()
    what = models.TextField()
    schemas = models.TextField()
