"""One round, from a closed lane to a stored result or a refusal."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedgrove_aggregation.blocks import Combiner
from fedgrove_aggregation.checks import Lane
from fedgrove_aggregation.faults import Faults
from fedgrove_aggregation.findings import refuse
from fedgrove_aggregation.operations import MUST_MATCH
from fedgrove_aggregation.plan import Plan, slot_layout
from fedgrove_aggregation.services import FIXED, Method, method_for
from fedgrove_aggregator.jobs import Job
from fedgrove_aggregator.payloads import READ_AHEAD_BYTES, Payload, ReadAheadPayload
from fedgrove_aggregator.windows import WINDOW_BYTES, Inputs, combine
from fedgrove_backend.branches import RunState
from fedgrove_backend.object_writer import ObjectWriter
from fedgrove_backend.storage import ObjectStore, StoredObject
from fedgrove_backend.telemetry import span
from fedgrove_schema.archive.writer import ArchiveWriter
from fedgrove_schema.layout import Layout, name_order
from fedgrove_schema.refusals import Refusal
from fedgrove_schema.services import Learning

#: Each request that stays open costs the store a few megabytes.
_MOST_STREAMS = 16


@dataclass(frozen=True)
class Combined:
    result: StoredObject
    #: The run's state after this round, and the layout that it names.
    run: RunState
    model_layout: Layout | None
    skipped: bool = False


class _Written(NamedTuple):
    result: StoredObject
    #: For a service with a step: the model and then the slots.
    state: list[StoredObject]


async def aggregate(store: ObjectStore, job: Job) -> Combined | Refusal:
    service, run = job.branch.service, job.branch.run
    senders = [upload.sender for upload in job.uploads]
    learning = isinstance(service, Learning)
    is_fixed = [not learning and sender.layout.is_fixed for sender in senders]
    method, fixed = FIXED if all(is_fixed) else method_for(service), any(is_fixed)

    with span("check layouts"):
        lane = Lane(senders, job.model_layout)
        disagreements, misfits = lane.disagreements(method), lane.misfits(method)
    if disagreements:
        return refuse([*disagreements, *misfits], fixed_fields=fixed)
    if method.skips_idle_rounds and run.model and not any(s.weighting for s in senders):
        return await _repeat_model(store, job)
    # A broken must_match outranks a misfit, so the values are read even when the round is lost.
    if misfits and not any(method.operation_for(name) is MUST_MATCH for name in lane.fields):
        return refuse(misfits)

    # Ordered by content, so that the same uploads give the same bytes however they arrived.
    uploads = sorted(
        job.uploads, key=lambda u: (u.sender.weighting, u.payload.crc, u.sender.leaf_id)
    )
    layouts = [*dict.fromkeys(u.sender.layout for u in uploads), *filter(None, [job.model_layout])]
    plan = Plan(layouts, method, unfit=(name for misfit in misfits for name in misfit.fields))
    weights = np.array([upload.sender.weighting for upload in uploads])
    steps = run.steps + bool(run.model)
    faults = Faults([upload.sender for upload in uploads])
    async with AsyncExitStack() as stack:
        sources = [(upload.payload, upload.sender.layout) for upload in uploads]
        inputs = Inputs(_payloads(store, stack, sources), _state(store, job))
        combiner = Combiner(weights, method.step, steps)
        written = await _write(store, plan, inputs, combiner, faults, lost=bool(misfits))
    if written is None:
        return refuse([*faults.findings(), *misfits], fixed_fields=fixed)
    if not learning:
        return Combined(written.result, RunState(rounds=run.rounds + 1), None)
    after = RunState(
        rounds=run.rounds + 1,
        layout_digest=plan.result.digest,
        layout_signature=plan.result.signature,
        model=written.state[0] if written.state else None,
        slots=tuple(written.state[1:]),
        steps=steps,
    )
    return Combined(written.result, after, plan.result)


async def _repeat_model(store: ObjectStore, job: Job) -> Combined:
    """Publish the run's model again, by passing it through as a lane of one."""
    model, run = _state(store, job)[0], job.branch.run
    plan = Plan([model.layout], Method(lambda _: MUST_MATCH))
    written = await _write(store, plan, Inputs([model]), Combiner(np.ones(1)), Faults([]))
    assert written is not None, "a model that was published has no faults"
    after = run.model_copy(update={"rounds": run.rounds + 1})
    return Combined(written.result, after, None, skipped=True)


async def _write(
    store: ObjectStore,
    plan: Plan,
    inputs: Inputs,
    combiner: Combiner,
    faults: Faults,
    lost: bool = False,
) -> _Written | None:
    """Store the result and the next state. After a fault, read on only to find the others."""
    async with AsyncExitStack() as stack:
        stack.enter_context(span("combine"))
        archive = ArchiveWriter(plan.result.fields)
        count = 2 + combiner.step.slot_count if combiner.step else 1
        result, *state = [
            await stack.enter_async_context(ObjectWriter(store)) for _ in range(count)
        ]
        async for blocks in combine(store, plan, inputs, combiner, faults):
            for block in () if lost or faults else blocks:
                for piece in archive.feed(block.result.view(np.uint8).data):
                    await result.write(piece)
                for writer, values in zip(state, (block.result, *block.slots), strict=False):
                    await writer.write(values.view(np.uint8).data)
        if lost or faults:
            return None
        with span("finish writing"):
            await result.write(archive.finish())
            return _Written(await result.finish(), [await writer.finish() for writer in state])


def _payloads(
    store: ObjectStore, stack: AsyncExitStack, sources: list[tuple[StoredObject, Layout]]
) -> list[Payload]:
    share = WINDOW_BYTES // (len(sources) + 1)
    if share >= min(READ_AHEAD_BYTES, sources[0][0].size):
        in_order = {layout: _is_in_order(layout) for layout in {each for _, each in sources}}
        few = len(sources) <= _MOST_STREAMS
        return [Payload(store, *source, few and in_order[source[1]]) for source in sources]
    spool = store.spools.borrow()
    # Not after an error or a cancellation, when a thread may still be writing to it.
    stack.push(lambda failure, *_: None if failure else store.spools.give_back(spool))
    return [ReadAheadPayload(store, *source, spool, place) for place, source in enumerate(sources)]


def _state(store: ObjectStore, job: Job) -> list[Payload]:
    run, layout = job.branch.run, job.model_layout
    if run.model is None or layout is None:
        return []
    slots = slot_layout(layout)
    kept = [(run.model, layout), *((slot, slots) for slot in run.slots)]
    return [Payload(store, *source, streamed=True) for source in kept]


def _is_in_order(layout: Layout) -> bool:
    return list(layout.by_name) == sorted(layout.by_name, key=name_order)
