"""The fields that a branch learns of from its uploads, and the saving of their operations."""

import pytest

from tests.support.federation import data, failure, npz


def assign(branch, **assigned):
    return branch.http.put(f"{branch.path}/field-primitives", json={"field_primitives": assigned})


def test_the_union_of_fields_is_listed_with_senders_and_suggestions_that_are_not_applied(per_field):
    branch = per_field()
    first, second = (leaf.id for leaf in branch.leaves)
    kind = {"__bk_payload_kind__": "federated_analytics"}
    uploads = npz(age_n=[3], size=[1.0, 2.0], **kind), npz(age_n=[4], size=[1], own=True, **kind)
    assert branch.refusal(*uploads)["fields"] == ["age_n", "own", "size"]

    age, own, size = branch.get("/fields")
    assert age == {
        **{"name": "age_n", "shape": [1], "dtype": "int64", "leaves": [first, second]},
        **{"operation": None, "suggested": "sum", "partial": False, "variants": []},
    }
    assert (own["leaves"], own["partial"], own["suggested"]) == ([second], True, None)
    assert size["variants"] == [
        {"shape": [2], "dtype": "float64", "leaves": [first]},
        {"shape": [1], "dtype": "int64", "leaves": [second]},
    ]


def test_a_field_is_known_from_its_first_upload_until_its_site_sends_others(per_field):
    branch = per_field()
    branch.leaves[0].upload(npz(typo=1))
    assert [field["name"] for field in branch.get("/fields")] == ["typo"]
    branch.set_run("stop")
    assert [field["name"] for field in branch.get("/fields")] == ["typo"]
    branch.set_run("start")
    branch.leaves[0].upload(npz(total=1))
    assert [field["name"] for field in branch.get("/fields")] == ["total"]


@pytest.mark.parametrize("status", ["start", "pause", "stop"])
def test_operations_are_saved_in_any_run_status(per_field, status):
    branch = per_field(old="min")
    branch.set_run(status)
    assert data(assign(branch, total="sum"))["run_status"] == status
    assert [(f["name"], f["operation"]) for f in branch.get("/fields")] == [("total", "sum")]


def test_saving_in_mid_round_keeps_the_uploads(per_field):
    branch = per_field()
    file_id = branch.leaves[0].upload(npz(total=2))
    data(assign(branch, total="sum"))
    branch.leaves[1].upload(npz(total=3))
    assert branch.leaves[0].result(file_id) == {"total": 5}


def test_reserved_names_and_unknown_operations_are_rejected(per_field):
    branch = per_field()
    for name in ("weighting", "__bk_payload_kind__", "__fg_sum:x"):
        assert "reserved" in failure(assign(branch, **{name: "sum"}), 422)["error"]
    for operation in ("median", "average", ""):
        assert "median_of_values" in failure(assign(branch, x=operation), 422)["error"]
    for fields in ({"__fg_average:x": 1}, {"__fg_sum:x": 1, "mine": 1}):
        assert failure(branch.leaves[0].post(npz(**fields)), 422)["code"] == "reserved_name"
