"""Checks the three servers with a service's own settings, and what waits in them."""

import asyncio
import logging
import ssl
from collections.abc import Awaitable, Callable, Mapping

import aio_pika
from aiormq.exceptions import AMQPError, ChannelNotFoundEntity
from asyncpg import PostgresError

from fedgrove_backend.backend import OUTAGES, Backend, connect
from fedgrove_backend.db.migrate import Mismatch, check_schema
from fedgrove_backend.federation import backlog
from fedgrove_backend.settings import Settings
from fedgrove_backend.storage.writer import ObjectWriter
from fedgrove_cli.doctor.check_result import CheckResult
from fedgrove_cli.serving import read_settings

_TIMEOUT_S = 20
_FAULTS = (*OUTAGES, PostgresError, AMQPError, ValueError)


def examine(variables: Mapping[str, str]) -> list[CheckResult]:
    logging.getLogger("aiormq").setLevel(logging.CRITICAL)
    return asyncio.run(_examine(read_settings(variables)))


async def _examine(settings: Settings) -> list[CheckResult]:
    checks: list[tuple[str, str, Callable[[Backend], Awaitable[list[CheckResult]]]]] = [
        ("database", "FEDGROVE_DATABASE_URL", _database),
        ("broker", "FEDGROVE_BROKER_URL", _broker),
        ("storage", "the FEDGROVE_STORAGE_* settings", _storage),
    ]
    found = []
    async with connect(settings) as backend:
        for name, setting, check in checks:
            try:
                found += await asyncio.wait_for(check(backend), _TIMEOUT_S)
            except Mismatch as mismatch:
                found.append(CheckResult(name, "fail", str(mismatch)))
            except _FAULTS as error:
                found.append(CheckResult(name, "fail", _explain(error, setting)))
    return found


def _explain(error: Exception, setting: str) -> str:
    text = str(error).partition("; try again")[0].rstrip(".") or type(error).__name__
    if isinstance(error, ValueError) and not isinstance(error, ssl.SSLError):
        text = "Its address cannot be read"  # The error would quote the URL, password and all.
    if "certificate verify failed" in text or "(SSL" in text:
        return (
            f"{text}; check that it serves TLS under this name, and name a private CA's file in "
            "SSL_CERT_FILE."
        )
    return f"{text}; check that it is running, and {setting}."


async def _database(backend: Backend) -> list[CheckResult]:
    await check_schema(backend.pool)
    waiting = await backlog.measure(backend.pool)
    lates = [
        (waiting.oldest_pending_s, 600, "A closed lane", "read the aggregators' logs"),
        (waiting.oldest_unpublished_s, 120, "An event", "check the broker, and the sweeper"),
        (waiting.oldest_expired_s, 300, "An expired upload", "check that a sweeper runs"),
    ]
    late = [
        CheckResult("backlog", "fail", f"{what} has waited {age_s / 60:.0f} minutes; {remedy}.")
        for age_s, most_s, what, remedy in lates
        if age_s > most_s
    ]
    return [
        CheckResult("database", "ok", "It answers, and its schema is this version's."),
        *(late or [CheckResult("backlog", "ok", "Nothing is overdue.")]),
    ]


async def _broker(backend: Backend) -> list[CheckResult]:
    async with await aio_pika.connect(backend.settings.broker_url.get_secret_value()) as connection:
        channel = await connection.channel()
        try:
            queue = await channel.declare_queue("fedgrove.lane.large", passive=True)
            workers = queue.declaration_result.consumer_count
        except ChannelNotFoundEntity:
            workers = 0
    return [
        CheckResult("broker", "ok", "It answers."),
        CheckResult("aggregators", "ok", f"{workers} connected.")
        if workers
        else CheckResult(
            "aggregators", "fail", "None is connected; start `fedgrove serve aggregator`."
        ),
    ]


async def _storage(backend: Backend) -> list[CheckResult]:
    store = backend.store
    await asyncio.to_thread(store.check)
    async with ObjectWriter(store) as writer:
        await writer.write(b"fedgrove doctor")
        probe = await writer.finish()
    await store.run(store.delete, probe.id)
    return [CheckResult("storage", "ok", "An object can be written and deleted.")]
