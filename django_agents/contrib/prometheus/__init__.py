"""Metrics for Prometheus. `alerts.yml`, beside this file, has rules for them."""

from django.http import Http404, HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from django_agents.core.conf import conf
from django_agents.core.extras import importing

with importing("prometheus-client", extra="prometheus"):
    from prometheus_client.exposition import choose_encoder

    from django_agents.contrib.prometheus.state import StateCollector

__all__ = ["metrics"]


@require_safe
@never_cache
def metrics(request: HttpRequest) -> HttpResponse:
    """A view with the state of the whole system. It answers anybody, so protect its URL."""
    if conf.tenancy.current():
        raise Http404
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return HttpResponse(encode(StateCollector()), content_type=content_type)
