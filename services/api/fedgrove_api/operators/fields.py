"""The fields that a branch's leaves send, and the operations that could combine them."""

from collections import defaultdict
from uuid import UUID

from fedgrove_aggregation.bundles import suggested_operation
from fedgrove_aggregation.operations.catalog import OPERATIONS
from fedgrove_api.auth.access import CurrentOperator, OwnBranch, operator_router
from fedgrove_api.context import CurrentBackend
from fedgrove_api.queries.branches import latest_layouts
from fedgrove_backend.federation import branches
from fedgrove_schema.layout import name_order
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.operator_api import DiscoveredField, FieldVariant, OperationInfo
from fedgrove_schema.services import PerField

router = operator_router()

type _Senders = dict[tuple[tuple[int, ...], str], list[UUID]]


@router.get("/operations")
async def list_operations(_: CurrentOperator) -> Reply[list[OperationInfo]]:
    """What a field of a per-field branch can be assigned."""
    return Reply(data=[OperationInfo(**vars(operation)) for operation in OPERATIONS.values()])


@router.get("/branches/{branch_id}/fields")
async def list_fields(branch: OwnBranch, backend: CurrentBackend) -> Reply[list[DiscoveredField]]:
    """The union of the fields in each leaf's latest upload, and of those that are assigned."""
    sent = await latest_layouts(backend.pool, branch.id)
    service = (await branches.read(backend.pool, branch.id)).service
    assigned = service.field_primitives if isinstance(service, PerField) else {}

    seen: dict[str, _Senders] = defaultdict(dict, {name: {} for name in assigned})
    for layout, leaves, _ in sent:
        for field in layout.fields:
            seen[field.name].setdefault((field.shape, field.type_name), []).extend(leaves)
    active = {leaf for _, leaves, idle in sent if not idle for leaf in leaves}
    names = sorted(seen, key=name_order)
    return Reply(data=[_field(name, seen[name], assigned.get(name), active) for name in names])


def _field(
    name: str, senders: _Senders, operation: str | None, active: set[UUID]
) -> DiscoveredField:
    """What an idle leaf once sent holds up no round, so only `active` leaves can differ."""
    leaves = [leaf for group in senders.values() for leaf in group]
    shape, dtype = next(iter(senders), (None, None))
    forms = sum(not active.isdisjoint(group) for group in senders.values())
    variants = senders.items() if forms > 1 else ()
    return DiscoveredField(
        name=name,
        shape=shape,
        dtype=dtype,
        leaves=leaves,
        operation=operation,
        suggested=suggested_operation(name),
        partial=bool(leaves) and not active.issubset(leaves),
        variants=[FieldVariant(shape=s, dtype=d, leaves=group) for (s, d), group in variants],
    )
