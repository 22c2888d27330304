"""Turns every failure into the API's one form of error."""

import errno
import logging
import os
import shutil
from json import JSONDecodeError

from asyncpg import DiskFullError, ForeignKeyViolationError
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from fedgrove_backend.db.pool import DATABASE_OUTAGES
from fedgrove_schema.model import explain
from fedgrove_schema.problems import Failure, Invalid, NotFound, Problem, Unauthorized, Unavailable

logger = logging.getLogger(__name__)

_HTTP_ERRORS = {
    400: (422, "invalid_request", "The body is not readable JSON; check its encoding."),
    404: (
        404,
        "not_found",
        "There is nothing at this path; check the URL, or see the API at /docs.",
    ),
    405: (405, "method_not_allowed", "This path does not take that method; see /docs."),
}
#: PostgreSQL's write-ahead log grows by 16 MiB at a time.
_LEAST_ROOM_BYTES = 32 * 1024**2
_DISK_FULL = Unavailable("The server's disk is full; ask the operator to make room.", "disk_full")


def handle_failures(app: FastAPI) -> None:
    expected = (
        Problem,
        RequestValidationError,
        HTTPException,
        ClientDisconnect,
        ForeignKeyViolationError,
    )
    for kind in (*expected, *DATABASE_OUTAGES, Exception):
        app.add_exception_handler(kind, _respond)


def respond_to(problem: Problem) -> JSONResponse:
    headers = {"WWW-Authenticate": "Bearer"} if isinstance(problem, Unauthorized) else {}
    if problem.retry_after_s is not None:
        headers["Retry-After"] = str(problem.retry_after_s)
    return _failure(problem.status, problem.code, str(problem), headers)


async def _respond(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        if isinstance(error.__cause__, Problem):  # FastAPI wraps what is raised as it reads a body.
            return respond_to(error.__cause__)
        usual = (
            error.status_code,
            "too_large" if error.status_code == 413 else "error",
            error.detail,
        )
        status, code, message = _HTTP_ERRORS.get(error.status_code, usual)
        return _failure(status, code, message, dict(error.headers or {}))
    if problem := as_problem(error):
        return respond_to(problem)
    return _failure(500, "internal_error", "The server failed; its log has the cause.", None)


def as_problem(error: Exception) -> Problem | None:
    if isinstance(error, Problem):
        return _DISK_FULL if error.status == 503 and _has_no_room() else error
    if isinstance(error, RequestValidationError):
        if isinstance(error.__cause__, JSONDecodeError):
            return Invalid(f"The body is not JSON ({error.__cause__}); correct it.")
        if any(fault["loc"][0] == "path" for fault in error.errors()):
            return NotFound("Nothing has that id; ids are UUIDs.")
        return Invalid(f"The request is invalid: {explain(error.errors())}.")
    if isinstance(error, ForeignKeyViolationError):
        return NotFound("It has just been deleted; check its id.")
    if isinstance(error, ClientDisconnect):
        return Invalid("The request was cut short; send it again.")
    if not isinstance(error, DATABASE_OUTAGES):
        return None
    logger.warning("A request met an outage: %r", error)
    full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
    if full or isinstance(error, DiskFullError) or _has_no_room():
        return _DISK_FULL
    return Unavailable("The database is unreachable; try again shortly.")


def _has_no_room() -> bool:
    """Return whether this disk is full. Under `fedgrove up`, the three servers share it."""
    try:
        return shutil.disk_usage(os.environ.get("TMPDIR") or "/tmp").free < _LEAST_ROOM_BYTES
    except OSError:
        return False


def _failure(status: int, code: str, message: str, headers: dict[str, str] | None) -> JSONResponse:
    # Messages quote names from the request, which may hold half a surrogate pair.
    text = message.encode(errors="replace").decode()
    return JSONResponse(Failure(error=text, code=code).model_dump(), status, headers)
