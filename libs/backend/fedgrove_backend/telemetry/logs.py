"""A service's log, on standard error: text for people, or one JSON object a line."""

import json
import logging
import traceback
from datetime import UTC, datetime

from opentelemetry import trace

from fedgrove_backend.settings import Settings

_PACKAGES = ("api", "aggregator", "backend", "notifier", "sweeper")


def configure(settings: Settings, service_name: str) -> None:
    handler, level = logging.StreamHandler(), settings.log_level.upper()
    handler.setFormatter(_Formatter(settings, service_name))
    # Libraries stay at warnings: below that they log URLs and messages' bodies.
    logging.basicConfig(level="ERROR" if level == "ERROR" else "WARNING", handlers=[handler])
    logging.captureWarnings(True)
    for package in _PACKAGES:
        logging.getLogger(f"fedgrove_{package}").setLevel(level)
    logging.getLogger("aiormq").setLevel(logging.CRITICAL)  # The bus reports outages itself.


class _Formatter(logging.Formatter):
    def __init__(self, settings: Settings, service_name: str) -> None:
        super().__init__()
        self._service, self._as_json = service_name, settings.log_format == "json"
        self._quotes_errors = settings.log_level == "debug"

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": self._service,
            "logger": record.name,
            "message": record.getMessage().strip(),
        }
        if (span := trace.get_current_span().get_span_context()).is_valid:
            entry["trace_id"] = trace.format_trace_id(span.trace_id)
            entry["span_id"] = trace.format_span_id(span.span_id)
        if record.exc_info and (error := record.exc_info[1]):
            entry["error"] = self._describe(error)
        if self._as_json:
            return json.dumps(entry)
        line = "{time} {level} {logger} {message}".format_map(entry)
        line += f" trace_id={entry['trace_id']}" if "trace_id" in entry else ""
        return f"{line}\n{entry['error']}" if "error" in entry else line

    def _describe(self, error: BaseException) -> str:
        if self._quotes_errors:
            return "".join(traceback.format_exception(error)).rstrip()
        chain = "\nwhich led to\n".join(reversed(_without_messages(error, set())))
        return f"{chain} (FEDGROVE_LOG_LEVEL=debug shows errors' messages)"


def _without_messages(error: BaseException | None, seen: set[int]) -> list[str]:
    """Return a chain's tracebacks without their messages, which may quote a row or an upload."""
    if error is None or id(error) in seen:
        return []
    seen.add(id(error))
    frames = "".join(traceback.format_tb(error.__traceback__))
    causes = [error.__cause__ or (None if error.__suppress_context__ else error.__context__)]
    causes += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    own = f"Traceback (most recent call last):\n{frames}{type(error).__qualname__}"
    if code := getattr(error, "sqlstate", None) or getattr(error, "errno", None):
        own += f" [{code}]"
    return [own, *(text for cause in causes for text in _without_messages(cause, seen))]
