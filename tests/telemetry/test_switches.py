"""What the `OTEL_*` variables switch on and off."""

import os
import subprocess
import sys

import pytest

from tests.telemetry.collector import Collector

ROUNDS = """
import random, sys, uuid
from fedgrove_backend.telemetry import exporting, metrics, round_traces, traces

random.seed(0)
if "patient" in sys.argv:  # The last export is awaited, however busy the machine is.
    exporting._FLUSH_S = 60
with exporting.exporting("fedgrove-test"):
    metrics.rounds.add(1)
    for _ in range(200):
        round_id = uuid.UUID(int=random.getrandbits(128), version=4)
        with traces.span("download", round_traces.under_root(round_id)):
            round_traces.start_root(round_id, 1).end()
print("opentelemetry.sdk" in sys.modules)
"""


@pytest.fixture
def collector():
    with Collector().running() as running:
        yield running


def run(collector, **variables):
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    env |= {f"OTEL_{name}": value.format(collector.url) for name, value in variables.items()}
    command = [
        sys.executable,
        "-c",
        ROUNDS,
        "patient" if collector.answering.is_set() else "as usual",
    ]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True, timeout=60)


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({}, ""),
        ({"EXPORTER_OTLP_ENDPOINT": ""}, ""),
        ({"EXPORTER_OTLP_ENDPOINT": "{}", "SDK_DISABLED": "TRUE"}, ""),
        ({"EXPORTER_OTLP_ENDPOINT": "{}", "EXPORTER_OTLP_PROTOCOL": "grpc"}, "http/protobuf"),
    ],
)
def test_off_it_exports_nothing_and_does_not_even_load_the_sdk(collector, variables, complaint):
    done = run(collector, **variables)
    assert (done.stdout, collector.bodies) == ("False\n", [])
    assert complaint in done.stderr if complaint else not done.stderr


def test_metrics_alone(collector):
    run(collector, EXPORTER_OTLP_ENDPOINT="{}", TRACES_EXPORTER="none")
    assert (collector.total("fedgrove.rounds"), collector.spans) == (1, [])


def test_a_sampler_keeps_its_share_of_rounds_and_keeps_them_whole(collector):
    run(
        collector,
        EXPORTER_OTLP_TRACES_ENDPOINT="{}/v1/traces",
        TRACES_SAMPLER="parentbased_traceidratio",
        TRACES_SAMPLER_ARG="0.25",
        SERVICE_NAME="renamed",
    )
    roots = {span.id for span in collector.spans if span.name == "round"}
    assert 35 < len(roots) < 65
    assert {span.parent for span in collector.spans if span.name == "download"} == roots
    assert ({span.service for span in collector.spans}, collector.metrics) == ({"renamed"}, {})


def test_a_dead_collector_does_not_hold_up_the_exit(collector):
    collector.answering.clear()
    run(collector, EXPORTER_OTLP_ENDPOINT="{}", EXPORTER_OTLP_TIMEOUT="600000")
    assert not collector.bodies
