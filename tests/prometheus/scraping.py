"""Reads metrics as Prometheus would."""

from urllib.request import urlopen

from django.test import RequestFactory
from prometheus_client.parser import text_string_to_metric_families

from django_agents.contrib.prometheus import metrics
from tests.support.waiting import PATIENCE


class Scrape:
    def __init__(self, text):
        self.text = text
        self.families = list(text_string_to_metric_families(text))
        self.samples = [sample for family in self.families for sample in family.samples]

    @classmethod
    def of_view(cls):
        return cls(metrics(RequestFactory().get("/")).content.decode())

    @classmethod
    def of_port(cls, port):
        with urlopen(f"http://127.0.0.1:{port}/metrics", timeout=PATIENCE) as response:
            return cls(response.read().decode())

    def __call__(self, metric, /, **labels):
        """The sum of the series that have these labels, or None if there is none."""
        values = [
            sample.value
            for sample in self.samples
            if sample.name == f"django_agents_{metric}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def nonzero(self, metric):
        """By the values of the labels, in the order of their names."""
        return {
            tuple(value for _, value in sorted(sample.labels.items())): sample.value
            for sample in self.samples
            if sample.name == f"django_agents_{metric}" and sample.value
        }
