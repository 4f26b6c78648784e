from django.conf import settings
from django.db import models


class Contract(models.Model):
    class Status(models.TextChoices):
        IN_REVIEW = "in review"
        CHANGES_REQUESTED = "changes requested"
        SIGNED = "signed"
        REJECTED = "rejected"

    # The page that submits it chooses this, so a double click makes one contract.
    id = models.UUIDField(primary_key=True)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT)
    supplier = models.CharField(max_length=100)
    terms = models.TextField(max_length=5000)
    revision = models.PositiveIntegerField(default=1)
    status = models.CharField(max_length=20, choices=Status, default=Status.IN_REVIEW)
    feedback = models.TextField(blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return f"Contract with {self.supplier}"

    @property
    def workflow_id(self) -> str:
        return f"contract-{self.pk}"
