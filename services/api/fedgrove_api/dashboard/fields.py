"""The page on which a per-field branch's fields are given their operations."""

from collections import defaultdict
from functools import cache
from typing import Any

from fastapi import Response

from fedgrove_aggregation.bundles import suggested_operation
from fedgrove_aggregation.operations.catalog import OPERATIONS
from fedgrove_api.dashboard.pages import page_router
from fedgrove_api.dashboard.visits import AtBranch
from fedgrove_api.dashboard.wording import count, listing
from fedgrove_api.queries.branches import latest_layouts
from fedgrove_schema.layout import FIXED_PREFIX, RESERVED_NAMES, Field, name_order
from fedgrove_schema.problems import NotFound
from fedgrove_schema.services import PerField

router = page_router()


@router.get("/branches/{branch_id}/fields")
async def fields(visit: AtBranch) -> Response:
    service = visit.branch.service
    if not isinstance(service, PerField):
        raise NotFound(f"The service {service.current!r} combines all fields in the same way.")
    layouts = await latest_layouts(visit.backend.pool, visit.branch.id)
    leaf_names = {leaf.id: leaf.name for leaf in await visit.leaves()}
    # Leaves with the same layout form a group, so the work grows with groups and not leaves.
    groups = [[leaf_names.get(leaf, "") for leaf in leaves] for _, leaves in layouts]
    sent: dict[str, dict[int, Field]] = defaultdict(dict)
    for group, (layout, _) in enumerate(layouts):
        for field in layout.fields:
            sent[field.name][group] = field
    senders, saved = _Senders(groups), service.field_primitives
    rows = [
        {"name": name, "saved": saved.get(name), **senders.describe(name, sent[name])}
        for name in sorted(sent.keys() | saved.keys(), key=name_order)
    ]
    operations = {
        name: {
            "caveat": each.caveat,
            "kinds": each.kinds,
            "shape": each.shapes and str(each.shapes[0]),
        }
        for name, each in OPERATIONS.items()
    }
    reserved = {"names": sorted(RESERVED_NAMES), "prefix": FIXED_PREFIX}
    survey = {"fields": rows, "operations": operations, "reserved": reserved}
    return await visit.render("branch_fields.html", survey=survey, operations=OPERATIONS.values())


class _Senders:
    def __init__(self, groups: list[list[str]]) -> None:
        self._groups = groups
        self._of = cache(self._leaves_of)

    def describe(self, name: str, sent: dict[int, Field]) -> dict[str, Any]:
        if not sent:
            return {}
        first = next(iter(sent.values()))
        (number, names), lacking = self._of(tuple(sent)), self._groups_without(sent)
        row = {"shape": str(first.shape), "dtype": first.type_name, "kind": first.dtype.kind}
        row |= {"senders": count(number, "leaf", "leaves"), "names": names}
        variants: dict[str, list[int]] = defaultdict(list)
        for group, field in sent.items():
            variants[f"{field.type_name} {field.shape}"].append(group)
        if lacking:  # No operation makes this field work, so none is suggested.
            return row | {"lacking": self._of(lacking)[1]}
        if len(variants) > 1:
            each = [f"{form} from {self._of(tuple(by))[1]}" for form, by in variants.items()]
            row["variants"] = "; ".join(each[:4])
        return row | {"suggested": suggested_operation(name)}

    def _groups_without(self, sent: dict[int, Field]) -> tuple[int, ...]:
        return tuple(group for group in range(len(self._groups)) if group not in sent)

    def _leaves_of(self, groups: tuple[int, ...]) -> tuple[int, str]:
        names = sorted(name for group in groups for name in self._groups[group])
        return len(names), listing(names, 4)
