from django.db import models


class Entry(models.Model):
    """One for each time that something took effect."""

    id = models.BigAutoField(primary_key=True)
    order = models.IntegerField()
    action = models.CharField(max_length=100)
