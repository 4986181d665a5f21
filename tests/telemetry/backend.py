"""Takes OTLP over HTTP, and keeps what it gets."""

import gzip
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def attributes(holder):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        if self.path == "/v1/traces":
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.server.spans += [span for scope in resource.scope_spans for span in scope.spans]
        else:
            for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                instance = attributes(resource.resource)["service.instance.id"]
                for scope in resource.scope_metrics:
                    self.server.metrics += [(instance, metric) for metric in scope.metrics]
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Backend(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans, self.metrics = [], []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def trace_of(self, job, attempts=1):
        """Its spans, once that many attempts have sent theirs."""
        roots = [span for span in self.spans if attributes(span).get("scheduler.job.id") == job.id]
        return len(roots) >= attempts and [s for s in self.spans if s.trace_id == roots[0].trace_id]

    def totals(self, name, attribute):
        """Of a cumulative counter: each process's latest values, added up."""
        latest = {instance: metric for instance, metric in self.metrics if metric.name == name}
        totals = Counter()
        for metric in latest.values():
            totals.update({attributes(point)[attribute]: point.as_int for point in metric.sum.data_points})
        return +totals
