"""Judges a history. Every result is worked out again from what the leaves say that they sent."""

from collections import Counter, defaultdict
from typing import NamedTuple

from tests.faults.chaos.workloads import Slips, fingerprint


class Finding(NamedTuple):
    kind: str
    branch: str
    detail: str


def check(history):
    findings = [Finding("leaked object", "", name) for name in sorted(history.leftovers)]
    for branch in history.branches:
        found = [("failed script", error) for leaf in branch.leaves for error in leaf.errors]
        found += _lanes(branch)
        if isinstance(branch.workload, Slips):
            found += [*_questions(branch), *_fates(branch)]
        else:
            found += _results(branch)
            for leaf in branch.leaves:
                found += [*_uploads(branch, leaf), *_notifications(history, branch, leaf)]
        findings += [Finding(kind, branch.workload.name, detail) for kind, detail in found]
    return findings


def _lanes(branch):
    if branch.stuck:
        yield "stuck lane", "no round finished, though nothing was wrong"
    for lane in branch.aggregations:
        excused = lane["status"] == "voided" and lane["run_number"] in branch.stopped_runs
        excused |= bool(lane["refusal"] and len(lane["refusal"]["labels"]) > 1)
        if lane["status"] != "complete" and not excused:
            kind = "stuck lane" if lane["status"] == "pending" else "lost upload"
            yield kind, f"aggregation {lane['id']} is {lane['status']}"


def _questions(branch):
    """Every result holds uploads of one basis and one label, from enough sites."""
    results = [lane for lane in branch.aggregations if lane["status"] == "complete"]
    by_round = {(lane["run_number"], lane["round"]): lane["id"] for lane in results}
    runs = {lane["id"]: lane["run_number"] for lane in results}
    for lane in results:
        run, name = lane["run_number"], f"round {lane['round']} of run {lane['run_number']}"
        held = [
            (branch.leaves[i], branch.leaves[i].sent[n]) for i, n in branch.contents[lane["id"]]
        ]
        if len(held) < max(sent.min_sites for _, sent in held) or len(held) != lane["sites"]:
            yield "too few sites", f"{name} holds {len(held)}, and says {lane['sites']}"
        if len(labels := {sent.label for _, sent in held}) > 1:
            yield "mixed labels", f"{name} holds {labels}"
        # The published client cannot say that its first update of a run is from an earlier run.
        bases = {
            None if "published" in leaf.script and runs.get(sent.basis) != run else sent.basis
            for leaf, sent in held
        }
        previous = by_round.get((run, lane["round"] - 1))
        if branch.workload.service["current"] != "per-field" and bases != {previous}:
            yield "mixed bases", f"{name} follows {previous}, and holds updates to {bases}"


def _fates(branch):
    """An upload is in at most one result, and in the one that its leaf was told."""
    found_in = defaultdict(list)
    for lane_id, uploads in branch.contents.items():
        for upload in uploads:
            found_in[upload].append(lane_id)
    for leaf in branch.leaves:
        for sent in leaf.sent:
            lanes, name = found_in[leaf.index, sent.number], f"upload {sent.number} of {leaf.index}"
            if len(lanes) > 1:
                yield "upload counted twice", f"{name} is in {lanes}"
            if lanes and (sent.taken_back or sent.stale):
                yield "abandoned upload counted", f"{name} is in {lanes}"
            is_told = "careless" in leaf.script and sent.aggregation_id and not sent.stale
            if is_told and leaf.weighting and lanes != [sent.aggregation_id]:
                yield "wrong result", f"{name} was answered with {sent.aggregation_id}, not {lanes}"


def _uploads(branch, leaf):
    """Each upload has one record, whose outcome is the one that its leaf was given."""
    known = {record["file_id"] for record in leaf.recorded}
    for sent in leaf.sent:
        if sent.file_id and sent.file_id not in known:
            yield "lost upload", f"{sent.file_id} was acknowledged, and the server has no record"
    counts = f"leaf {leaf.index} sent {len(leaf.sent)}, and the server has {len(leaf.recorded)}"
    if len(leaf.recorded) > len(leaf.sent):
        yield "upload counted twice", counts
        return
    if len(leaf.recorded) < sum(sent.ended_at is not None for sent in leaf.sent):
        yield "lost upload", counts
        return
    # Nothing expires and no leaf uploads twice to a lane, so only a stop drops an upload.
    dropped = sum(record["status"] in ("dropped", "replaced") for record in leaf.recorded)
    if dropped > len(branch.stopped_runs):
        yield "lost upload", f"leaf {leaf.index} lost {dropped}, with {branch.stopped_runs} stopped"
    for sent, record in zip(leaf.sent, leaf.recorded, strict=False):
        if sent.ended_at is None or (record["status"] == "stale" and not sent.aggregation_id):
            continue
        got = "stale" if sent.stale else sent.aggregation_id
        due = {"complete": record["aggregation_id"], "stale": "stale"}.get(record["status"])
        if got != due:
            yield "wrong result", f"leaf {leaf.index} was given {got} for {record}"


def _results(branch):
    members, received = defaultdict(list), defaultdict(set)
    for leaf in branch.leaves:
        for sent, record in zip(leaf.sent, leaf.recorded, strict=False):
            members[record["aggregation_id"]].append((leaf, sent))
            received[sent.aggregation_id].add(sent.fingerprint)
    workload, rounds = branch.workload, Counter()
    runs = defaultdict(workload.run)
    for lane in (each for each in branch.aggregations if each["status"] == "complete"):
        run, held = lane["run_number"], members[lane["id"]]
        name = f"round {lane['round']} of run {run}"
        rounds[run] += 1
        if lane["round"] != rounds[run]:
            yield "wrong result", f"{name} came in place {rounds[run]}"
        if sorted(lane["leaves"]) != sorted(leaf.id for leaf, _ in held):
            yield "lost upload", f"{name} lists other leaves than those whose uploads it took"
        if len(held) < workload.service.get("min_files", len(branch.leaves)):
            yield "lost upload", f"{name} holds only {len(held)} uploads"
            continue
        updates = [workload.update(leaf.index, sent.number) for leaf, sent in held]
        right = fingerprint(runs[run](updates, [leaf.weighting for leaf, _ in held]))
        if received[lane["id"]] - {right}:
            yield "wrong result", f"{name} is not what its uploads give"


def _notifications(history, branch, leaf):
    heard = Counter(leaf.heard)
    lanes = {lane["id"]: lane for lane in branch.aggregations if lane["status"] == "complete"}
    for result in heard.keys() - lanes.keys():
        yield "wrong result", f"leaf {leaf.index} was told of {result}, which is no result"
    for result, lane in lanes.items():
        if heard[result] == 1:
            continue
        # A leaf that connects again is told what it missed, unless the run has ended since.
        excusable = heard[result] or lane["run_number"] in branch.stopped_runs
        if excusable and leaf.script == "published" and _in_flight(history, leaf, result):
            continue
        kind = "repeated notification" if heard[result] else "missed notification"
        yield kind, f"leaf {leaf.index} was told of {result} {heard[result]} times"


def _in_flight(history, leaf, result):
    return any(
        start <= sent.ended_at and sent.began_at <= end
        for sent in leaf.sent
        if sent.aggregation_id == result
        for start, end in history.severed
    )
