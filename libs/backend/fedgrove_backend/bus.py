"""RabbitMQ. Rows are the truth and messages are wake-ups, so a lost message costs only time."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import aio_pika
from aio_pika.abc import AbstractConnection, AbstractExchange, AbstractIncomingMessage
from aiormq.exceptions import AMQPError, ChannelInvalidStateError

from fedgrove_backend.settings import Settings
from fedgrove_schema.events import Event
from fedgrove_schema.problems import Unavailable

logger = logging.getLogger(__name__)

_EXCHANGE = "fedgrove.events"
_TIMEOUT_S = 5
_OUTAGES = (AMQPError, ChannelInvalidStateError, OSError)

Handler = Callable[[Event], Awaitable[None]]


@dataclass(frozen=True)
class _Subscription:
    pattern: str
    handler: Handler
    #: The workers' shared queue, and how many of its messages this process takes at a time.
    share: tuple[str, int] | None


class Bus:
    """Subscribe first, then `run`."""

    def __init__(self, settings: Settings) -> None:
        self._url = settings.broker_url.get_secret_value()
        self._subscriptions: list[_Subscription] = []
        self._exchange: AbstractExchange | None = None
        #: Set once it has first connected.
        self.connected = asyncio.Event()

    def listen(self, pattern: str, handler: Handler) -> None:
        """Hear every event whose type fits `pattern`, as does every other listener."""
        self._subscriptions.append(_Subscription(pattern, handler, None))

    def work(self, event_type: str, handler: Handler, at_once: int) -> None:
        """Take a share of the events of one type, each of which goes to one worker."""
        share = (f"fedgrove.{event_type}", at_once)
        self._subscriptions.append(_Subscription(event_type, handler, share))

    def check(self) -> AbstractExchange:
        if self._exchange is None:
            raise Unavailable("The message broker is unreachable; try again shortly.")
        return self._exchange

    async def publish(self, event: Event) -> None:
        """Return once the broker has confirmed the event."""
        headers = {"traceparent": event.traceparent} if event.traceparent else {}
        message = aio_pika.Message(event.model_dump_json().encode(), headers=dict(headers))
        try:
            await self.check().publish(
                message, event.body.type, mandatory=False, timeout=_TIMEOUT_S
            )
        except _OUTAGES as error:
            raise Unavailable("The message broker did not take an event.") from error

    async def run(self) -> None:
        """Stay connected. Each connection declares it all, as the broker may have been wiped."""
        while True:
            try:
                connection = await aio_pika.connect(self._url, timeout=_TIMEOUT_S, heartbeat=10)
                try:
                    await self._serve(connection)
                finally:
                    self._exchange = None
                    with contextlib.suppress(*_OUTAGES):
                        await asyncio.wait_for(connection.close(), 1)
            except _OUTAGES as error:
                logger.warning("The message broker is unreachable: %s", type(error).__name__)
            await asyncio.sleep(0.5)

    async def _serve(self, connection: AbstractConnection) -> None:
        lost = asyncio.Event()
        async with asyncio.timeout(_TIMEOUT_S):
            for subscription in (*self._subscriptions, None):
                channel = await connection.channel()
                channel.close_callbacks.add(lambda *_: lost.set())
                exchange = await channel.declare_exchange(_EXCHANGE, "topic", durable=True)
                if subscription:
                    await _consume(exchange, subscription)
        self._exchange = exchange
        self.connected.set()
        await lost.wait()


async def _consume(exchange: AbstractExchange, subscription: _Subscription) -> None:
    channel, share = exchange.channel, subscription.share  # type: ignore[attr-defined]
    if share:
        await channel.set_qos(prefetch_count=share[1])
        # The sweeper announces waiting lanes again and again, so old announcements can go.
        arguments = {"x-message-ttl": 60_000}
        queue = await channel.declare_queue(share[0], durable=True, arguments=arguments)
    else:
        queue = await channel.declare_queue(exclusive=True)
    await queue.bind(exchange, subscription.pattern)

    async def deliver(message: AbstractIncomingMessage) -> None:
        try:
            event = Event.model_validate_json(message.body)
            parent = message.headers.get("traceparent")
            await subscription.handler(event.model_copy(update={"traceparent": parent}))
        except Exception:
            logger.exception("Handling an event of type %s failed", message.routing_key)
        if share:
            with contextlib.suppress(*_OUTAGES):
                await message.ack()

    await queue.consume(deliver, no_ack=not share)
