"""Says whether traces and metrics are exported, which the standard `OTEL_*` variables decide."""

import logging
import os

logger = logging.getLogger(__name__)

#: The signals that this process exports: "traces", "metrics", both or, by default, neither.
exported: set[str] = set()


def is_wanted(signal: str) -> bool:
    def option(name: str) -> str:
        own, shared = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}", f"OTEL_EXPORTER_OTLP_{name}"
        return (os.environ.get(own) or os.environ.get(shared, "")).strip().lower()

    exporter = os.environ.get(f"OTEL_{signal.upper()}_EXPORTER", "").strip().lower()
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if disabled or exporter == "none" or not option("ENDPOINT"):
        return False
    over_http = option("ENDPOINT").startswith(("http://", "https://"))
    if over_http and exporter in ("", "otlp") and option("PROTOCOL") in ("", "http/protobuf"):
        return True
    logger.error(
        "No %s are exported: Fedgrove sends OTLP as http/protobuf only, to an endpoint like "
        "http://collector:4318; check the OTEL_* variables.",
        signal,
    )
    return False
