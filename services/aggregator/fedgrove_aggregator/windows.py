"""Runs a plan: reads each window from every payload, combines it on threads, and hands it on."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain, cycle

import numpy as np

from fedgrove_aggregation.blocks import Block, Combiner
from fedgrove_aggregation.plan import Plan, Segment, slot_dtype
from fedgrove_aggregation.refusals.value_checks import BadValues
from fedgrove_aggregator.payloads import Payload, extents
from fedgrove_backend.storage.store import ObjectStore
from fedgrove_schema.layout import Array, DType

#: A lane in progress takes two windows: one is read while the other is combined.
WINDOW_BYTES = 12 * 1024**2
#: A block's values and float64 temporaries should stay in the processor's cache.
_BLOCK_COLUMNS, _BLOCK_BYTES = 32768, 1024**2
_ALIGNMENT = 64
_READERS = 3
_CORES = min(os.cpu_count() or 1, 8)
_THREADS = ThreadPoolExecutor(_CORES, thread_name_prefix="combine")
_IDLE_MEMORY: list[tuple[_Memory, _Memory]] = []


@dataclass(frozen=True)
class Sources:
    #: There is one payload for each row of a block.
    uploads: Sequence[Payload]
    #: The last result and the slots, if the run has them yet.
    state: Sequence[Payload] = ()


async def combine(
    store: ObjectStore, plan: Plan, sources: Sources, combiner: Combiner, bad_values: BadValues
) -> AsyncGenerator[list[Block]]:
    """Yield each window's combined blocks, which are valid only until the next is asked for."""
    rows, slots = len(sources.uploads), combiner.step.slot_count if combiner.step else 0
    windows = plan.windows(rows + bool(sources.state), slots, WINDOW_BYTES)
    memories = _IDLE_MEMORY.pop() if _IDLE_MEMORY else (_Memory(), _Memory())
    in_turn = cycle(memories)

    async def read_next() -> list[tuple[Segment, Block]]:
        window, memory = next(windows, []), next(in_turn)
        memory.rewind()
        blocks = [memory.block(segment, rows, slots, bool(sources.state)) for segment in window]
        await _read(store, sources, window, blocks)
        return list(zip(window, blocks, strict=True))

    filled = await read_next()
    while filled:
        reading = asyncio.create_task(read_next())
        try:
            await _combine_window(combiner, filled, bad_values)
            yield [block for _, block in filled]
            filled = await reading
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)
    # The buffers are not reused after an error, when a thread may still be writing to them.
    _IDLE_MEMORY.append(memories)
    for payload in (*sources.uploads, *sources.state):
        payload.verify()


async def _combine_window(
    combiner: Combiner, filled: list[tuple[Segment, Block]], bad_values: BadValues
) -> None:
    sums = [
        partial(_combine_columns, combiner, segment, block, columns)
        for segment, block in filled
        for columns in _columns(block)
    ]
    on_threads = partial(asyncio.get_running_loop().run_in_executor, _THREADS)
    # Waking a thread costs more than a small window's arithmetic.
    answers = await _share(on_threads, _CORES, sums) if len(sums) > 1 else [sums[0]()]
    for note in chain.from_iterable(answers):
        note(bad_values)


async def _read(
    store: ObjectStore, sources: Sources, window: list[Segment], blocks: list[Block]
) -> None:
    payloads = [*sources.uploads, *sources.state]
    wanted = {layout: extents(layout, window) for layout in {each.layout for each in payloads}}

    def read(row: int) -> None:
        payload, beyond = payloads[row], row - len(sources.uploads)
        if beyond < 0:
            places = [block.values[row] for block in blocks]
        else:
            places = [block.state[beyond] for block in blocks]
        payload.read(wanted[payload.layout], places)

    reads = [partial(read, row) for row in range(len(payloads))]
    if not all(payload.holds(wanted[payload.layout]) for payload in payloads):
        await _share(store.run, _READERS, reads)  # Threads overlap the waits for the store.
    elif sum(block.values.nbytes for block in blocks) > _BLOCK_BYTES:
        await _share(store.run, 1, reads)
    else:
        for each in reads:
            each()


def _columns(block: Block) -> Iterator[slice]:
    rows, length = block.values.shape
    if len(block.result) != length:  # The operation takes the whole field.
        yield slice(0, length)
        return
    width = min(_BLOCK_COLUMNS, max(_BLOCK_BYTES // (rows * block.values.itemsize), 1))
    for start in range(0, length, width):
        yield slice(start, start + width)


def _combine_columns(
    combiner: Combiner, segment: Segment, block: Block, columns: slice
) -> list[Callable[[BadValues], None]]:
    part = block.columns(columns)
    return [
        partial(BadValues.note, reason=reason, part=span, values=part.values[:, at], bad=bad[at])
        for reason, bad in combiner.combine(segment.recipe, part)
        for span, at in segment.locate(columns.start, columns.stop)
        if bad[at].any()
    ]


async def _share[T](
    start: Callable[[Callable[[], None]], asyncio.Future[None]],
    threads: int,
    tasks: Sequence[Callable[[], T]],
) -> Iterable[T]:
    """Let a few threads work through the tasks, and return the answers in the tasks' order."""
    answers: dict[int, T] = {}
    queue = iter(list(enumerate(tasks)))

    def work() -> None:
        for index, task in queue:
            answers[index] = task()

    # An error is raised only once every thread has stopped using the window.
    workers = [start(work) for _ in range(min(threads, len(tasks)))]
    for outcome in await asyncio.gather(*workers, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
    return (answers[index] for index in range(len(tasks)))


class _Memory:
    """Allocates arrays from one buffer, which is reused because fresh pages are slow."""

    def __init__(self) -> None:
        self._buffer = np.empty(WINDOW_BYTES + 64 * _ALIGNMENT, np.uint8)
        self._used = 0

    def rewind(self) -> None:
        self._used = 0

    def block(self, segment: Segment, rows: int, slots: int, has_previous: bool) -> Block:
        recipe, length = segment.recipe, segment.length
        shapes = recipe.operation and recipe.operation.shapes
        return Block(
            self._take(rows * length, recipe.dtype).reshape(rows, length),
            self._take(int(np.prod(shapes[1])) if shapes else length, recipe.result_dtype),
            self._take(length, recipe.dtype) if has_previous else None,
            [self._take(length, slot_dtype(recipe.dtype)) for _ in range(slots)],
        )

    def _take(self, count: int, dtype: DType) -> Array:
        start = self._used + -self._used % _ALIGNMENT
        stop = start + count * dtype.itemsize
        if stop > len(self._buffer):  # Padding between very many segments can use up the margin.
            return np.empty(count, dtype)
        self._used = stop
        return self._buffer[start:stop].view(dtype)
