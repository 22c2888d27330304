"""A real Prometheus, with the shipped configuration, that scrapes a history of metrics."""

import contextlib
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
from opentelemetry.exporter.prometheus._mapping import map_unit, sanitize_full_name

from fedgrove_local.ports import free_port
from tests.deploy.manifests import CHART
from tests.deploy.tools import ROOT, tool
from tests.support.waiting import eventually
from tests.telemetry.collector import plain

_STEP_S = 60


def samples(collector):
    """Return the collector's series by their Prometheus names, as OpenTelemetry specifies them."""
    found = {}
    for (instance, _), metric in list(collector.metrics.items()):
        kind = metric.WhichOneof("data")
        name = "_".join(filter(None, [sanitize_full_name(metric.name), map_unit(metric.unit)]))
        for point in getattr(metric, kind).data_points:
            labels = {"instance": instance, **plain(point.attributes)}
            own = ",".join(f'{sanitize_full_name(key)}="{value}"' for key, value in labels.items())
            if kind == "histogram":
                found[f"{name}_count{{{own}}}"] = point.count
                for index, bound in enumerate([*point.explicit_bounds, "+Inf"]):
                    below = sum(point.bucket_counts[: index + 1])
                    found[f'{name}_bucket{{{own},le="{bound}"}}'] = below
            else:
                suffix = "_total" if metric.sum.is_monotonic else ""
                found[f"{name}{suffix}{{{own}}}"] = point.as_int or point.as_double
    return found


class _Server:
    def __init__(self, http, times):
        self._http, self.times = http, times

    def query(self, expression, at):
        reply = self._http.get("/query", params={"query": expression, "time": at})
        assert reply.is_success, reply.text
        return reply.json()["data"]["result"]

    def rule_names(self):
        return [
            rule["name"] for rule in self._http.get("/rules").json()["data"]["groups"][0]["rules"]
        ]

    def has_scraped(self):
        with contextlib.suppress(httpx.TransportError, AssertionError):
            return self.query("fedgrove_sockets", self.times[-1])
        return False


@contextlib.contextmanager
def prometheus(folder, history):
    """Each item of `history` is every series' value, a minute after the one before."""
    program = tool("prometheus")
    times = [int(time.time()) - _STEP_S * (len(history) - step) for step in range(len(history))]
    page = "".join(
        f"{key} {value} {at}000\n"
        for at, series in zip(times, history, strict=True)
        for key, value in series.items()
    )

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(page.encode())

    with contextlib.ExitStack() as stack:
        target = stack.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=target.serve_forever, args=[0.05]).start()
        stack.callback(target.shutdown)
        config = (ROOT / "deploy/observability/prometheus.yaml").read_text()
        config = config.replace("collector:8889", f"127.0.0.1:{target.server_port}")
        (folder / "prometheus.yml").write_text(config.replace("15s", "1s"))
        (folder / "alerts.yaml").symlink_to(CHART / "files/alerts.yaml")
        address = f"127.0.0.1:{free_port()}"
        process = subprocess.Popen([program, f"--web.listen-address={address}"], cwd=folder)
        stack.callback(process.wait)
        stack.callback(process.kill)
        http = httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False, timeout=60)
        server = _Server(stack.enter_context(http), times)
        eventually(server.has_scraped)
        yield server
