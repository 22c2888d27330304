"""What an operator finds in the trace of a real round."""

import json
import subprocess
import sys
import uuid
from collections import Counter
from itertools import pairwise

import numpy as np

from tests.support.federation import data, failure, npz
from tests.support.servers import sql
from tests.support.sockets import opened, ticket_of
from tests.support.waiting import eventually

TRACED_LEAF = """
import sys
import numpy as np
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from fedgrove import Client

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
trace.set_tracer_provider(provider)
Client(sys.argv[1]).exchange([np.ones(3)], weighting=1)
"""


def whole_trace(collector, aggregation_id, *names):
    def arrived():
        spans = collector.trace(aggregation_id)
        return Counter(span.name for span in spans) >= Counter(["round", *names]) and spans

    return eventually(arrived)


def logs(stack):
    names = ("api", "aggregator", "expiry-sweeper")
    return "".join((stack.folder.path / f"logs/{name}-1.log").read_text() for name in names)


def test_a_rounds_trace_reaches_every_step(federation, collector, stack):
    branch = federation(3)
    with opened(branch.url, ticket_of(branch.leaves[0])):
        outcome = branch.send(*(npz(np.full(1000, value, "f4")) for value in (1, 2, 3)))
        round_id = outcome["aggregation_id"]
        sizes = [len(leaf.download(round_id)) for leaf in branch.leaves]
        spans = whole_trace(collector, round_id, "notify", *["download"] * 3)

    names = {span.id: span.name for span in spans} | {"": None}
    assert {(span.name, names[span.parent], span.service) for span in spans} == {
        ("round", None, "fedgrove-aggregator"),
        ("gather uploads", "round", "fedgrove-aggregator"),
        ("wait in queue", "round", "fedgrove-aggregator"),
        ("aggregate", "round", "fedgrove-aggregator"),
        ("check layouts", "aggregate", "fedgrove-aggregator"),
        ("combine", "aggregate", "fedgrove-aggregator"),
        ("finish writing", "combine", "fedgrove-aggregator"),
        ("commit", "aggregate", "fedgrove-aggregator"),
        ("notify", "commit", "fedgrove-api-notifier"),
        ("download", "round", "fedgrove-api-notifier"),
    }
    named = {span.name: span for span in spans}
    phases = [named[name] for name in ("gather uploads", "wait in queue", "aggregate")]
    assert named["round"].start == phases[0].start < phases[0].end
    assert all(before.end <= after.start for before, after in pairwise(phases))
    assert phases[-1].end <= named["round"].end
    assert named["round"].attributes["fedgrove.status"] == "complete"

    links = named["gather uploads"].links
    assert [link["fedgrove.leaf_id"] for link in links.values()] == [x.id for x in branch.leaves]
    downloads = [span for span in spans if span.name == "download"]
    assert [span.attributes["fedgrove.bytes"] for span in downloads] == sizes
    for span, request in [(named["gather uploads"], "POST /api/v1/file/upload")] + [
        (download, "GET /api/v1/download") for download in downloads
    ]:
        for target in span.links:
            assert eventually(lambda target=target: collector.span(target)).name == request

    lines = [json.loads(line) for line in logs(stack).splitlines()]
    assert [line["trace_id"] for line in lines if round_id in line["message"]] == [spans[0].trace]


def test_the_sdk_joins_its_programs_trace(federation, collector, tmp_path):
    branch = federation()
    branch.leaves[0].upload(npz(np.zeros(3)))
    (tmp_path / "leaf.json").write_text(json.dumps(branch.leaves[1].credentials))
    command = [sys.executable, "-c", TRACED_LEAF, tmp_path / "leaf.json"]
    own = json.loads(subprocess.check_output(command))
    assert own["name"] == "fedgrove exchange"

    spans = whole_trace(collector, branch.get("/aggregations")[0]["id"], "download")
    for name in ("gather uploads", "download"):
        *_, target = next(span for span in spans if span.name == name).links
        request = eventually(lambda target=target: collector.span(target))
        assert f"0x{request.trace}" == own["context"]["trace_id"]
        assert f"0x{request.parent}" == own["context"]["span_id"]


def test_the_sdk_does_not_import_opentelemetry():
    program = "import sys; from fedgrove import Client; sys.exit('opentelemetry' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_leaf_that_does_not_sample_still_shows_in_the_round(federation, collector):
    branch = federation()
    for leaf, parent in zip(branch.leaves, (f"00-{'a' * 32}-{'b' * 16}-00", "junk"), strict=True):
        file_id = leaf.upload(npz(np.ones(2)), headers={"traceparent": parent})
    spans = whole_trace(collector, leaf.outcome(file_id)["aggregation_id"], "gather uploads")
    links = next(span for span in spans if span.name == "gather uploads").links
    assert len(links) == 2
    eventually(lambda: all(map(collector.span, links)))


def test_no_value_name_or_secret_is_exported_or_logged(federation, collector, stack):
    value, weighting, text = 4815162342.25, 8675309867.5, f"patient-{uuid.uuid4().hex}"
    branch = federation(current="per-field", field_primitives={text: "must_match"})
    first = branch.leaves[0]
    secrets = [stack.access.api_key, first.credentials["session_token"]]
    with opened(branch.url, ticket := ticket_of(first)):
        agreed = branch.send(*[npz(weighting=weighting, **{text: np.array([value])})] * 2)
    secrets += [ticket["ticket_id"], first.link(agreed["aggregation_id"]).partition("=")[2]]
    first.http.get(f"/download?sig={secrets[-1]}", headers={"tracestate": f"a={text}"})
    failure(first.post(npz(**{text: np.array([value, np.nan])})), 422)
    failure(first.http.get(f"/{text}"), 404)
    refused = branch.send(*(npz(**{text: np.array([each])}) for each in (text, f"{text}!")))

    # An error from the database quotes the row that it refused.
    broken = "ALTER TABLE uploads ADD CONSTRAINT broken CHECK (weighting <> 8675309867.5) NOT VALID"
    branch.set_run("start")
    sql(stack, broken)
    try:
        failure(first.post(npz(weighting=weighting, **{text: np.array([value])})), 500)
    finally:
        sql(stack, "ALTER TABLE uploads DROP CONSTRAINT broken")

    root = next(s for s in whole_trace(collector, refused["aggregation_id"]) if s.name == "round")
    assert (root.failed, root.attributes["fedgrove.reason"]) == (True, "must_match")
    failed = eventually(lambda: [s for s in collector.spans if s.failed and "upload" in s.name])
    lines = map(json.loads, logs(stack).splitlines())
    (error,) = [line for line in lines if line.get("trace_id") == failed[0].trace]
    assert "CheckViolationError" in error["error"]
    everything = b"".join(collector.bodies) + logs(stack).encode()
    for private in (text, "4815162342", "8675309867", *secrets):
        assert private.encode() not in everything
    for number in (value, weighting):
        assert np.float64(number).tobytes() not in everything


def test_a_dead_collector_costs_no_round(federation, collector):
    branch = federation()
    collector.answering.clear()
    try:
        for step in range(20):
            assert branch.round(npz([step]), npz([step + 2]))["layer_0"] == step + 1
    finally:
        collector.answering.set()
    assert len(data(branch.http.get(f"{branch.path}/aggregations"))) == 20
    whole_trace(collector, branch.send(npz([0]), npz([2]))["aggregation_id"])
