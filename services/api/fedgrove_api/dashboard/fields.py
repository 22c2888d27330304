"""The page on which a per-field branch's fields are given their operations."""

from collections import defaultdict
from functools import cache
from typing import Any
from uuid import UUID

from fastapi import Response

from fedgrove_aggregation.bundles import columns_in, field_names, suggested_operation
from fedgrove_aggregation.operations.catalog import OPERATIONS
from fedgrove_api.dashboard.pages import page_router
from fedgrove_api.dashboard.visits import AtBranch
from fedgrove_api.dashboard.wording import listing
from fedgrove_api.queries.branches import Senders, latest_layouts, removed_fields
from fedgrove_schema.layout import FIXED_PREFIX, RESERVED_NAMES, Field, name_order
from fedgrove_schema.names import visible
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
    senders, saved = _Senders(layouts, leaf_names), service.field_primitives
    removed = await removed_fields(visit.backend.pool, visit.branch.id)
    names = sorted(senders.sent.keys() | saved.keys(), key=name_order)
    bundled = {name for column in columns_in(names) for name in field_names(column)}
    rows = [
        {"name": name, "saved": saved.get(name), **senders.describe(name)}
        | ({"label": visible(name)} if visible(name) != name else {})
        | ({"removed": True} if name in removed else {})
        | ({"bundled": True} if name in bundled else {})
        for name in names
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
    """Leaves with the same layout form a group, so the work grows with groups and not leaves."""

    def __init__(self, layouts: list[Senders], leaf_names: dict[UUID, str]) -> None:
        self._groups = [[leaf_names.get(leaf, "") for leaf in each.leaves] for each in layouts]
        self._active = [group for group, each in enumerate(layouts) if not each.idle]
        self._idle = [group for group, each in enumerate(layouts) if each.idle]
        self._of = cache(self._leaves_of)
        self.sent: dict[str, dict[int, Field]] = defaultdict(dict)
        for group, each in enumerate(layouts):
            for field in each.layout.fields:
                self.sent[field.name][group] = field

    def describe(self, name: str) -> dict[str, Any]:
        forms = {group: _form(field) for group, field in self.sent[name].items()}
        row: dict[str, Any] = {"suggested": suggested_operation(name)}
        sending = tuple(group for group in self._active if group in forms)
        usual = forms[sending[0]] if sending else None
        if unlike := tuple(group for group in self._idle if forms.get(group) != usual):
            row["idle"] = self._of(unlike)
        if not sending:
            return row
        first = self.sent[name][sending[0]]
        row |= {"shape": str(first.shape), "dtype": first.type_name, "kind": first.dtype.kind}
        row["senders"] = self._of(tuple(forms))
        if lacking := tuple(group for group in self._active if group not in forms):
            row["lacking"] = self._of(lacking)
        variants: dict[str, list[int]] = defaultdict(list)
        for group in sending:
            variants[forms[group]].append(group)
        if len(variants) > 1:
            each = [f"{form} from {self._of(tuple(by))}" for form, by in variants.items()]
            row["variants"] = "; ".join(each[:4]) + ("; and more" if each[4:] else "")
        return row

    def _leaves_of(self, groups: tuple[int, ...]) -> str:
        return listing(sorted(visible(name) for group in groups for name in self._groups[group]), 4)


def _form(field: Field) -> str:
    return f"{field.type_name} {field.shape}"
