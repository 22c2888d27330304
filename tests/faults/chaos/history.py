"""What the leaves saw during a chaos run, and what the server says at its end."""

from dataclasses import dataclass, field

from tests.faults.chaos.workloads import Workload


@dataclass
class Sent:
    """An upload, as its leaf knows it."""

    number: int
    began_at: float
    #: `exchange` does not tell it.
    file_id: str | None = None
    ended_at: float | None = None
    #: The result that the leaf took for this upload's. Without one, it was told of a loss.
    aggregation_id: str | None = None
    fingerprint: str | None = None
    stale: bool = False
    #: On a branch with slips: the result that it was trained on, and what the leaf asked for.
    basis: str | None = None
    label: str | None = None
    min_sites: int = 2
    #: The leaf was told that this upload is in no round.
    taken_back: bool = False


@dataclass
class LeafHistory:
    id: str
    index: int
    script: str
    weighting: int
    sent: list[Sent] = field(default_factory=list)
    #: The results that it was told of, in order.
    heard: list[str] = field(default_factory=list)
    #: What ended its script, or what it should never have been given.
    errors: list[str] = field(default_factory=list)
    #: The server's `{file_id, status, aggregation_id}` for each of its uploads, in order.
    recorded: list[dict] = field(default_factory=list)


@dataclass
class BranchHistory:
    workload: Workload
    leaves: list[LeafHistory]
    #: The server's list, oldest first.
    aggregations: list[dict] = field(default_factory=list)
    #: On a branch with slips: the (leaf, number) of the uploads that each result's values show.
    contents: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    #: Whether it failed to finish a round once all was well.
    stuck: bool = False
    #: The runs that an operator stopped.
    stopped_runs: set[int] = field(default_factory=set)


@dataclass
class History:
    branches: list[BranchHistory]
    #: The spans of time in which a fault may have broken the leaves' websockets.
    severed: list[tuple[float, float]] = field(default_factory=list)
    #: What the store holds after everything has been stopped and has expired.
    leftovers: set[str] = field(default_factory=set)
