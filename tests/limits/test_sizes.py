"""Each limit on size takes what is at it, and refuses what is past it, clearly and cheaply."""

import contextlib
import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgrove import UploadRejected
from fedgrove_backend.http.json_limits import check_json
from fedgrove_backend.settings import Settings
from fedgrove_schema.problems import Invalid, TooLarge
from tests.limits import wire
from tests.support.federation import api, data, failure, npz
from tests.support.servers import sql
from tests.support.sockets import opened, ticket_of
from tests.support.waiting import eventually


def refusal(response, status=413):
    return failure(response, status)["error"]


def nested(depth):
    return "[" * depth + "]" * depth


def test_upload_size(federation, small):
    leaf = small.leaf(federation(2))
    overhead = len(npz(np.zeros(1000, np.uint8))) - 1000
    leaf.upload(npz(np.zeros(2_000_000 - overhead, np.uint8)))
    over = npz(np.zeros(2_000_001 - overhead, np.uint8))
    assert "limit of 2000000 bytes" in refusal(leaf.post(over))
    assert "Retry-After" not in leaf.post(over).headers  # Or the published client would repeat it.
    with leaf.client() as client, pytest.raises(UploadRejected, match="limit of 2000000 bytes"):
        client.exchange([np.zeros(8_000_000)], 1)


def test_a_declared_size_is_refused_before_the_file_is_sent(federation, usual):
    request = wire.upload(usual.leaf(federation(1)), b"PK\x03\x04")
    with usual.connect() as connection:
        connection.sendall(re.sub(rb"Length: \d+", b"Length: 40000000000", request)[:-9])
        assert wire.answer(connection) == (413, "too_large")


def test_inflated_size(federation, small):
    leaf = small.leaf(federation(2))
    leaf.upload(npz(np.zeros(2_999_000, np.uint8), compressed=True))
    over = npz(*[np.zeros(1_000_000, np.uint8)] * 3, compressed=True)
    assert "limit of 3000000 bytes" in refusal(leaf.post(over))


def test_a_file_that_inflates_a_thousandfold_is_never_held_in_memory(federation, usual):
    def zeros(declared, sent):
        file = io.BytesIO(npz())
        with (
            zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            archive.open("layer_0.npy", "w", force_zip64=True) as entry,
        ):
            header = {"descr": "<f4", "fortran_order": False, "shape": (declared // 4,)}
            np.lib.format.write_array_header_1_0(entry, header)
            entry.write(bytes(sent))
        return file.getvalue()

    branch = federation(2)
    leaf = usual.leaf(branch)
    with usual.costing_at_most(megabytes=40, cpu_s=1):
        assert "pass the limit" in refusal(leaf.post(zeros(2**40, 2**24)))
        assert "more values" in refusal(leaf.post(zeros(4, 2**24)), 422)
    with usual.costing_at_most(megabytes=40, cpu_s=10):
        leaf.upload(zeros(2**27, 2**27))
    branch.set_run("stop")


def test_number_of_fields(federation, small):
    leaf = small.leaf(federation(2))
    leaf.upload(npz(*np.ones((20, 1))))
    assert "limit of 20 fields" in refusal(leaf.post(npz(*np.ones((21, 1)))))


def test_name_length(federation, small):
    leaf = small.leaf(federation(2))
    leaf.upload(npz(**{"é" * 20: np.ones(1)}))
    assert "limit of 40 bytes" in refusal(leaf.post(npz(**{"é" * 20 + "x": np.ones(1)})))


def test_header_size(small):
    with api(small.url) as http:
        data(http.get(f"{small.url}/healthz", headers={"Cookie": "x" * 1700}))
        for long in ({"headers": {"Cookie": "x" * 2000}}, {"params": {"q": "x" * 2000}}):
            assert "limit of 2000 bytes" in refusal(http.get(f"{small.url}/healthz", **long), 431)


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (b"GET /", b"x"),
        (b"GET / HTTP/1.1\r\nCookie: ", b"x"),
        (b"GET / HTTP/1.1\r\n", b"a: b\r\n"),
    ],
)
def test_headers_without_end_are_cut_off(usual, start, piece):
    with usual.costing_at_most(megabytes=20, cpu_s=2), usual.connect() as connection:
        with contextlib.suppress(ConnectionError):
            connection.sendall(start + piece * (2**26 // len(piece)))
        assert wire.answer(connection) == (431, "headers_too_large")


def test_trailers_without_end_are_cut_off(usual):
    request = wire.head("POST", "/trees", Transfer_Encoding="chunked") + b"0\r\nTrailer: "
    with usual.connect() as connection, pytest.raises(ConnectionError):
        connection.sendall(request + b"x" * 2**26)


def test_the_headers_within_a_form_are_bounded_too(federation, usual):
    leaf = usual.leaf(federation(1))
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    for filler in (b"X: " + b"x" * 2**26, b"X: x\r\n" * 2**22):
        with usual.costing_at_most(megabytes=20, cpu_s=2):
            response = leaf.http.post("/file/upload", content=b"--b\r\n" + filler, headers=headers)
        assert "malformed" in refusal(response, 422)


def test_what_is_not_http_gets_the_usual_form_of_error(usual):
    with usual.connect() as connection:
        connection.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
        assert wire.answer(connection) == (400, "malformed")


def test_json_size_values_and_nesting(stack, federation, small):
    branch = federation(1, start=False)

    def configure(value, chunked=False):
        text = f'{{"service": {json.dumps(branch.service)}, "model_config": {{"v": {value}}}}}'
        with api(small.url, stack.access.api_key) as http:
            content = iter([text.encode()]) if chunked else text
            return http.put(f"{branch.path}/config", content=content)

    for fits in (json.dumps("[,{" * 33_000), json.dumps([0] * 990), nested(8)):
        data(configure(fits))
    for chunked in (False, True):
        assert "limit of 100000 bytes" in refusal(configure(json.dumps("x" * 10**5), chunked))
    assert "limit of 1000 values" in refusal(configure(json.dumps([0] * 1000)))
    assert "limit of 10 levels" in refusal(configure(nested(9)), 422)

    leaf = small.leaf(branch)
    with leaf.client() as client, pytest.raises(Exception, match="limit of 10 levels"):
        client.send_performance_metrics(None, nested(11), "non-federated")
    branch.set_run("start")
    assert "`data` is over" in refusal(leaf.post(npz(np.ones(1)), kind="x" * 10**5))
    assert "limit of 1000 values" in refusal(leaf.post(npz(np.ones(1)), more=[{}] * 2000))


def test_json_nested_to_the_usual_limit_is_stored_and_served(federation):
    deep = {"v": json.loads(nested(62))}
    branch = federation(1, model_config=deep)
    with branch.leaves[0].client() as client:
        assert client.get_branch_config()["model_config"] == deep
        client.send_performance_metrics(None, nested(64), "non-federated")
    assert branch.get("/metrics")[0]["data"] == json.loads(nested(64))


@pytest.mark.parametrize("text", [nested(4_000_000), "[" + "{}," * 2_700_000 + "{}]"], ids=len)
def test_json_that_would_swell_is_refused_unparsed(usual, text):
    with api(usual.url) as http, usual.costing_at_most(megabytes=100, cpu_s=1.5):
        assert "250000 values" in refusal(http.post(f"{usual.url}/sign-in", content=text))


@pytest.mark.parametrize("path", ["/trees", "/performance/analysis"])
def test_a_missing_credential_is_refused_before_the_body_is_sent(usual, path):
    with usual.connect() as connection:
        connection.sendall(wire.head("POST", path, Content_Length=8_000_000))
        assert wire.answer(connection) == (401, "unauthorized")


def test_large_bodies_from_nobody_cannot_fill_the_memory(federation, usual):
    branch = federation(1)
    request = wire.head("POST", "/sign-in", Content_Length=8_000_000).replace(b"/api/v1", b"")
    with usual.costing_at_most(megabytes=250, cpu_s=5), contextlib.ExitStack() as connections:
        for _ in range(50):
            connections.enter_context(last := usual.connect()).sendall(request + b" " * 7_999_999)
        last.sendall(b" ")
        assert wire.answer(last) == (429, "over_limit")
        data(usual.leaf(branch).http.post("/ws/ticket"))


_JSON = st.recursive(
    st.text('[]{},"\\é\0') | st.integers(),
    lambda inner: st.lists(inner, min_size=1) | st.dictionaries(st.text('["\\'), inner, min_size=1),
)


def _measure(value):
    """Return how deep it is, and how many values it holds."""
    if not isinstance(value, list | dict):
        return 0, 0
    inner = [_measure(each) for each in (value.values() if isinstance(value, dict) else value)]
    return 1 + max(depth for depth, _ in inner), sum(1 + count for _, count in inner)


@given(_JSON, st.sampled_from(["utf-8", "utf-16"]), st.booleans())
def test_json_is_measured_exactly_whatever_its_strings_hold(value, encoding, escaped):
    text = json.dumps([value], ensure_ascii=escaped).encode(encoding)
    depth, values = _measure([value])
    check_json(text, Settings.model_construct(max_json_depth=depth, max_json_values=values))
    with pytest.raises(Invalid):
        check_json(text, Settings.model_construct(max_json_depth=depth - 1))
    with pytest.raises(TooLarge):
        check_json(text, Settings.model_construct(max_json_values=values - 1))


def test_a_long_backlog_of_notices_comes_in_pages(stack, federation):
    branch = federation(1)
    leaf = branch.leaves[0]
    with leaf.client() as client, opened(branch.url, ticket_of(leaf)) as socket:
        sql(
            stack,
            """
            WITH moved AS (UPDATE branches SET last_position = 9999 WHERE id = $1)
            INSERT INTO events (branch_id, position, type, body, published)
            SELECT $1, n, type, json_build_object(
                'type', type, 'aggregation_id', gen_random_uuid(), 'refusal', NULL
            ), true
            FROM generate_series(100, 2599) AS n,
                LATERAL (SELECT (ARRAY['notice.result', 'notice.lost'])[n % 2 + 1] AS type) AS kind
            """,
            branch.id,
        )
        assert len(data(leaf.http.get("/notices?after=0"))["notices"]) == 1000
        assert client.queue.qsize() == 1250
        assert len({socket.recv(60) for _ in range(1250)}) == 1250


def test_bytes_stored_by_a_branch(stack, federation, small):
    branch, model = federation(1), npz(np.zeros(1_500_000, np.uint8))
    leaf, first = small.leaf(branch), {"timestamp": "first"}
    file_id = leaf.upload(model, **first)
    for _ in range(2):
        branch.round(model)

    def refused():
        response = leaf.post(model)
        return response.status_code == 507 and failure(response, 507)

    assert "limit of 5000000" in eventually(refused)["error"]
    assert eventually(lambda: leaf.post(model, **first).json().get("data"))["file_id"] == file_id
    small.leaf(federation(1)).upload(model)

    def has_room():
        sql(
            stack,
            "UPDATE lanes SET expires_at = now() WHERE branch_id = $1 AND round > 0",
            branch.id,
        )
        return leaf.post(model).status_code == 201

    eventually(has_room)


def test_the_page_on_limits_names_every_one_with_its_default():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    stated = dict(re.findall(r"\| `FEDGROVE_(\w+)` \| ([^|]+) \|", page))
    units = {"": 1, "s": 1, "B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
    for name, field in Settings.model_fields.items():
        if name.startswith(("max_", "stalled_")):
            number, _, unit = stated[name.upper()].replace(",", "").partition(" ")
            assert field.default is None or int(number) * units[unit] == field.default
