"""The form that creates or configures a branch, and the check of its values as they are typed."""

import json

from fastapi import Response
from pydantic import JsonValue, TypeAdapter, ValidationError

from fedgrove_api.dashboard import settings_form, wording
from fedgrove_api.dashboard.pages import SignedIn, page_router
from fedgrove_api.dashboard.sign_in import OwnPage
from fedgrove_api.dashboard.visits import AtBranch, AtTree
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.model import JsonObject, Model
from fedgrove_schema.services import SERVICE

router = page_router()

_OBJECT: TypeAdapter[JsonObject] = TypeAdapter(JsonObject)


class _Draft(Model):
    service: dict[str, JsonValue]
    #: The `model_config`, as typed.
    shared: str


class _Feedback(Model):
    #: Each setting's error, and each duration in words, by the setting's name.
    faults: dict[str, str]
    readings: dict[str, str]
    caution: str | None


@router.get("/trees/{tree_id}/new-branch")
async def new_branch(visit: AtTree) -> Response:
    visit.grant.require("operator")
    return await visit.render("tree_new_branch.html", **_form({"current": "average"}, {}))


@router.get("/branches/{branch_id}/settings")
async def settings(visit: AtBranch) -> Response:
    service = visit.branch.service
    values = service.model_dump(exclude={"files_per_aggregation"} if service.every_leaf else None)
    form = _form(values, visit.branch.shared_config)
    return await visit.render("branch_settings.html", **form)


@router.post("/check-settings")
async def check(draft: _Draft, _: SignedIn, __: OwnPage) -> Reply[_Feedback]:
    readings = {
        name: wording.duration(value)
        for name, value in draft.service.items()
        if name.endswith("_s") and isinstance(value, int | float) and 60 <= value < 1e12
    }
    faults, caution = _shared_faults(draft.shared), None
    try:
        caution = SERVICE.validate_python(draft.service).caution
    except ValidationError as invalid:
        faults |= _service_faults(invalid)
    return Reply(data=_Feedback(faults=faults, readings=readings, caution=caution))


def _form(values: dict[str, JsonValue], shared: JsonObject) -> dict[str, object]:
    return {
        "services": settings_form.services(),
        "pacing": settings_form.pacing(),
        "values": values,
        "shared": json.dumps(shared, indent=2, ensure_ascii=False) if shared else "",
    }


def _service_faults(invalid: ValidationError) -> dict[str, str]:
    faults = {}
    for error in invalid.errors():
        message = error["msg"].removeprefix("Value error, ").replace("Input should", "Must")
        # A rule about several settings begins with the name of the one to blame.
        name = str(error["loc"][-1]) if error["loc"][1:] else message.split()[0]
        faults[name] = "Give a value." if error["type"] == "missing" else _sentence(message)
    return faults


def _shared_faults(text: str) -> dict[str, str]:
    try:
        _OBJECT.validate_python(json.loads(text if text.strip() else "{}"))
    except json.JSONDecodeError as error:
        return {"model_config": f"Line {error.lineno}, column {error.colno}: {error.msg}."}
    except ValueError, RecursionError:
        return {"model_config": 'Must be one JSON object, such as {"epochs": 2}, without NaN.'}
    return {}


def _sentence(message: str) -> str:
    return f"{message.replace('must', 'Must', 1) if message.startswith('must') else message}."
