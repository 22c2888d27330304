"""Receives real OTLP over HTTP, as a collector does, and keeps it for tests to read."""

import contextlib
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


@dataclass
class Span:
    service: str
    name: str
    trace: str
    id: str
    parent: str
    start: int
    end: int
    failed: bool
    attributes: dict
    #: The attributes of each link, by the id of the span that it leads to.
    links: dict


class Collector:
    def __init__(self):
        self.spans, self.bodies = [], []
        #: The latest of each metric, by its process and its name.
        self.metrics = {}
        #: While this is clear, requests are taken and never answered.
        self.answering = threading.Event()
        self.answering.set()

    @contextlib.contextmanager
    def running(self):
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector.answering.wait()
                collector.bodies.append(body)
                {"/v1/traces": collector._add_spans, "/v1/metrics": collector._add_metrics}[
                    self.path
                ](body)
                with contextlib.suppress(OSError):
                    self.send_response_only(200)
                    self.end_headers()

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            self.url = f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=[0.05]).start()
            try:
                yield self
            finally:
                self.answering.set()
                server.shutdown()

    def trace(self, trace_id):
        return [span for span in self.spans if span.trace == str(trace_id).replace("-", "")]

    def span(self, span_id):
        return next((span for span in self.spans if span.id == span_id), None)

    def points(self, name):
        """Return the labels and the latest point of each of a metric's series."""
        found = [metric for (_, each), metric in list(self.metrics.items()) if each == name]
        data = [getattr(metric, metric.WhichOneof("data")) for metric in found]
        return [(plain(point.attributes), point) for each in data for point in each.data_points]

    def total(self, name, field="as_int", **labels):
        points = self.points(name)
        return sum(getattr(point, field) for own, point in points if labels.items() <= own.items())

    def _add_spans(self, body):
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            service = plain(batch.resource.attributes)["service.name"]
            for span in (span for scope in batch.scope_spans for span in scope.spans):
                ids = (each.hex() for each in (span.trace_id, span.span_id, span.parent_span_id))
                times = span.start_time_unix_nano, span.end_time_unix_nano
                links = {link.span_id.hex(): plain(link.attributes) for link in span.links}
                failed = span.status.code == span.status.STATUS_CODE_ERROR
                self.spans.append(
                    Span(service, span.name, *ids, *times, failed, plain(span.attributes), links)
                )

    def _add_metrics(self, body):
        for batch in ExportMetricsServiceRequest.FromString(body).resource_metrics:
            instance = plain(batch.resource.attributes)["service.instance.id"]
            for metric in (metric for scope in batch.scope_metrics for metric in scope.metrics):
                self.metrics[instance, metric.name] = metric
