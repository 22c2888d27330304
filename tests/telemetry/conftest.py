"""These tests have a stack of their own, which exports everything, and often."""

import pytest

from fedgrove_local.background import background_stack
from tests.telemetry.collector import Collector


@pytest.fixture(scope="package")
def collector():
    with Collector().running() as running:
        yield running


@pytest.fixture(scope="package")
def stack(collector):
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_BSP_SCHEDULE_DELAY": "100",
        "OTEL_METRIC_EXPORT_INTERVAL": "300",
        "FEDGROVE_LOG_FORMAT": "json",
        "no_proxy": "*",
    }
    with background_stack(env=env) as running:
        yield running
