"""One round, from a closed lane to a stored result or a refusal."""

from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedgrove_aggregation.blocks import Combiner
from fedgrove_aggregation.operations.catalog import MUST_MATCH
from fedgrove_aggregation.plan import Plan, slot_layout
from fedgrove_aggregation.refusals.layout_checks import Lane
from fedgrove_aggregation.refusals.messages import refuse
from fedgrove_aggregation.refusals.value_checks import Faults
from fedgrove_aggregation.services import FIXED, Method, method_for
from fedgrove_aggregator.inputs import Job
from fedgrove_aggregator.payloads import Payload, open_payloads
from fedgrove_aggregator.windows import WINDOW_BYTES, Inputs, combine
from fedgrove_backend.federation.branches import RunState
from fedgrove_backend.storage.store import ObjectStore, StoredObject
from fedgrove_backend.storage.writer import ObjectWriter
from fedgrove_backend.telemetry.traces import span
from fedgrove_schema.archive.writer import ArchiveWriter, archive_bytes
from fedgrove_schema.layout import Layout
from fedgrove_schema.refusals import Refusal
from fedgrove_schema.services import Learning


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
        share = WINDOW_BYTES // (len(sources) + 1)
        inputs = Inputs(open_payloads(store, stack, sources, share), _state(store, stack, job))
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
    run, layout = job.branch.run, job.model_layout
    assert run.model
    assert layout
    plan = Plan([layout], Method(lambda _: MUST_MATCH))
    async with AsyncExitStack() as stack:
        inputs = Inputs(open_payloads(store, stack, [(run.model, layout)], WINDOW_BYTES))
        written = await _write(store, plan, inputs, Combiner(np.ones(1)), Faults([]))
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
        sizes = [archive_bytes(plan.result.fields)]
        if combiner.step:
            sizes += [
                plan.result.nbytes,
                *[slot_layout(plan.result).nbytes] * combiner.step.slot_count,
            ]
        result, *state = [
            await stack.enter_async_context(ObjectWriter(store, size)) for size in sizes
        ]
        windows = aclosing(combine(store, plan, inputs, combiner, faults))
        async for blocks in await stack.enter_async_context(windows):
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


def _state(store: ObjectStore, stack: AsyncExitStack, job: Job) -> list[Payload]:
    run, layout = job.branch.run, job.model_layout
    if run.model is None or layout is None:
        return []
    slots = slot_layout(layout)
    kept = [(run.model, layout), *((slot, slots) for slot in run.slots)]
    return open_payloads(store, stack, kept, WINDOW_BYTES)
