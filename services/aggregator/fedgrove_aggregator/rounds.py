"""Combines one closed lane into a stored result, or finds why it must be refused."""

from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedgrove_aggregation.blocks import Combiner
from fedgrove_aggregation.operations.catalog import MUST_MATCH
from fedgrove_aggregation.plan import Plan, slot_layout
from fedgrove_aggregation.refusals.layout_checks import LayoutCheck, mixed_labels
from fedgrove_aggregation.refusals.messages import refuse
from fedgrove_aggregation.refusals.value_checks import BadValues
from fedgrove_aggregation.services import FIXED, Method, method_for
from fedgrove_aggregator.inputs import RoundInputs
from fedgrove_aggregator.payloads import Payload, open_payloads
from fedgrove_aggregator.windows import WINDOW_BYTES, Sources, combine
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
    #: How many sites count in the result.
    sites: int

    @property
    def skipped(self) -> bool:
        return not self.sites


class _Written(NamedTuple):
    result: StoredObject
    #: For `maml` and `fedopt`: the new model, followed by the optimizer's slots.
    state: list[StoredObject]


async def aggregate(store: ObjectStore, inputs: RoundInputs) -> Combined | Refusal:
    service, run = inputs.branch.service, inputs.branch.run
    senders = [upload.sender for upload in inputs.uploads]
    learning = isinstance(service, Learning)
    is_fixed = [not learning and sender.layout.is_fixed for sender in senders]
    method, fixed = FIXED if all(is_fixed) else method_for(service), any(is_fixed)

    if mixed := mixed_labels(senders):
        return refuse([mixed])
    with span("check layouts"):
        lane = LayoutCheck(senders, method, inputs.model_layout)
        disagreements, misfits = lane.disagreements(), lane.misfits()
    if disagreements:
        return refuse([*disagreements, *misfits], fixed_fields=fixed)
    sites = len(lane.counted())
    if method.skips_idle_rounds and run.model and sites < lane.min_sites:
        return await _repeat_model(store, inputs)
    # `must_match` outranks the misfits as a reason, and only reading the values can show it.
    if misfits and not any(method.operation_for(name) is MUST_MATCH for name in lane.fields):
        return refuse(misfits, fixed_fields=fixed)

    # Sorting by content makes the same uploads give the same bytes in any order of arrival.
    uploads = sorted(
        inputs.uploads, key=lambda u: (u.sender.weighting, u.payload.crc, u.sender.leaf_id)
    )
    layouts = [
        *dict.fromkeys(u.sender.layout for u in uploads),
        *filter(None, [inputs.model_layout]),
    ]
    plan = Plan(layouts, method, unfit=(name for misfit in misfits for name in misfit.fields))
    weights = np.array([upload.sender.weighting for upload in uploads])
    steps = run.steps + bool(run.model)
    bad_values = BadValues([upload.sender for upload in uploads])
    async with AsyncExitStack() as stack:
        stored = [(upload.payload, upload.sender.layout) for upload in uploads]
        share = WINDOW_BYTES // (len(stored) + 1)
        sources = Sources(open_payloads(store, stack, stored, share), _state(store, stack, inputs))
        combiner = Combiner(weights, method.step, steps)
        written = await _write(store, plan, sources, combiner, bad_values, lost=bool(misfits))
    if written is None:
        return refuse([*bad_values.findings(method), *misfits], fixed_fields=fixed)
    if not learning:
        return Combined(written.result, RunState(rounds=run.rounds + 1), None, sites)
    after = RunState(
        rounds=run.rounds + 1,
        layout_digest=plan.result.digest,
        layout_signature=plan.result.signature,
        model=written.state[0] if written.state else None,
        slots=tuple(written.state[1:]),
        steps=steps,
    )
    return Combined(written.result, after, plan.result, sites)


async def _repeat_model(store: ObjectStore, inputs: RoundInputs) -> Combined:
    """Publish the run's model again, by combining it as if it were a lane's only upload."""
    run, layout = inputs.branch.run, inputs.model_layout
    assert run.model
    assert layout
    plan = Plan([layout], Method(lambda _: MUST_MATCH))
    async with AsyncExitStack() as stack:
        sources = Sources(open_payloads(store, stack, [(run.model, layout)], WINDOW_BYTES))
        written = await _write(store, plan, sources, Combiner(np.ones(1)), BadValues([]))
    assert written is not None, "a model that was published has no faults"
    after = run.model_copy(update={"rounds": run.rounds + 1})
    return Combined(written.result, after, None, sites=0)


async def _write(
    store: ObjectStore,
    plan: Plan,
    sources: Sources,
    combiner: Combiner,
    bad_values: BadValues,
    lost: bool = False,
) -> _Written | None:
    """Store the result and the next state. After a bad value, only look for more of them."""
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
        windows = aclosing(combine(store, plan, sources, combiner, bad_values))
        async for blocks in await stack.enter_async_context(windows):
            for block in () if lost or bad_values else blocks:
                for piece in archive.feed(block.result.view(np.uint8).data):
                    await result.write(piece)
                for writer, values in zip(state, (block.result, *block.slots), strict=False):
                    await writer.write(values.view(np.uint8).data)
        if lost or bad_values:
            return None
        with span("finish writing"):
            await result.write(archive.finish())
            return _Written(await result.finish(), [await writer.finish() for writer in state])


def _state(store: ObjectStore, stack: AsyncExitStack, inputs: RoundInputs) -> list[Payload]:
    run, layout = inputs.branch.run, inputs.model_layout
    if run.model is None or layout is None:
        return []
    slots = slot_layout(layout)
    kept = [(run.model, layout), *((slot, slots) for slot in run.slots)]
    return open_payloads(store, stack, kept, WINDOW_BYTES)
