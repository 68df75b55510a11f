"""Prometheus metrics."""

from waybill_api.http.routing import Resource

resource = Resource("metrics")
