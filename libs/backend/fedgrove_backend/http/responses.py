"""Turns every failure into the API's one form of error."""

import logging
import time
from functools import lru_cache
from json import JSONDecodeError

from asyncpg import ForeignKeyViolationError
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from fedgrove_backend import failures
from fedgrove_backend.failures import DiskFull, Outage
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
_WARN_EVERY_S = 10


def handle_failures(app: FastAPI) -> None:
    expected = (
        Problem,
        RequestValidationError,
        HTTPException,
        ClientDisconnect,
        ForeignKeyViolationError,
    )
    for kind in (*expected, OSError, Exception):
        app.add_exception_handler(kind, respond_to_error)


def respond_to(problem: Problem) -> JSONResponse:
    headers = {"WWW-Authenticate": "Bearer"} if isinstance(problem, Unauthorized) else {}
    if problem.retry_after_s is not None:
        headers["Retry-After"] = str(problem.retry_after_s)
    return _failure(problem.status, problem.code, str(problem), headers)


async def respond_to_error(_: Request, error: Exception) -> JSONResponse:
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
    if isinstance(error, Unavailable | OSError):
        return _blame(error)
    if isinstance(error, Problem):
        return error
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
    return None


def _blame(error: Unavailable | OSError) -> Unavailable:
    fault = failures.of_this_machine(error) if isinstance(error, OSError) else error
    _warn(failures.in_full(fault), time.monotonic() // _WARN_EVERY_S)
    if isinstance(fault, Outage):
        # Under `fedgrove up` the servers share this disk, and may have stopped for want of room.
        try:
            failures.require_room()
        except DiskFull as full:
            return full
        except OSError:
            pass
    return fault


@lru_cache(maxsize=64)
def _warn(fault: str, _period: float) -> None:
    """Log a fault once in each period, however many requests meet it."""
    logger.warning("Requests must wait. %s", fault)


def _failure(status: int, code: str, message: str, headers: dict[str, str] | None) -> JSONResponse:
    # Messages quote names from the request, which may hold half a surrogate pair.
    text = message.encode(errors="replace").decode()
    return JSONResponse(Failure(error=text, code=code).model_dump(), status, headers)
