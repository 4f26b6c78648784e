import os

from django.db import models
from django.utils import timezone


def current_pid():
    return os.getpid()


class NoteManager(models.Manager):
    def write(self, topic, text="", number=None):
        return self.create(topic=topic, text=text, number=number)

    def about(self, topic):
        return self.filter(topic=topic)

    def texts(self, topic):
        return list(self.about(topic).values_list("text", flat=True))

    def numbers(self, topic):
        return list(self.about(topic).values_list("number", flat=True))


class Note(models.Model):
    """What a test agent leaves behind, to show what really ran, when and in which process."""

    topic = models.CharField(max_length=200, db_index=True)
    text = models.TextField(blank=True, default="")
    number = models.BigIntegerField(null=True, blank=True)
    pid = models.IntegerField(default=current_pid)
    created_at = models.DateTimeField(default=timezone.now)

    objects = NoteManager()

    class Meta:
        ordering = ["id"]

    def __str__(self):
        return f"{self.topic}: {self.text!r}, {self.number}, from process {self.pid}"


class Order(models.Model):
    """Something for an approval to be about."""

    reference = models.CharField(max_length=200, blank=True, default="")
    amount = models.DecimalField(max_digits=10, decimal_places=2, default=0)

    def __str__(self):
        return f"Order {self.reference or self.pk}"
