"""Runs describe at several sites: through a stack, or through the server's maths in process."""

import numpy as np

from fedgrove.analytics.job import Result, job
from fedgrove.analytics.question import Question
from fedgrove_aggregation.services import FIXED
from tests.support.federation import in_parallel


def describe_at(branch, tables, *percentiles, **options):
    """Return the description, which every site must agree on."""

    def site(leaf, table):
        with leaf.client() as client:
            return client.describe(table, *percentiles, timeout=120, **options)

    first, *others = in_parallel(site, branch.leaves, tables)
    assert all(repr(other.to_dict()) == repr(first.to_dict()) for other in others)
    return first


def pooled(tables, *percentiles, sent=None, **options):
    """`sent` collects each round's uploads."""
    jobs = [job(table, Question(*percentiles, **options)) for table in tables]
    result, ends = None, []
    while not ends:
        uploads = []
        for each in jobs:
            try:
                uploads.append(each.send(result))
            except StopIteration as end:
                ends.append(end.value)
        if uploads:
            assert not ends, "the sites are out of step"
            result = Result(_combine([upload.fields for upload in uploads]), "an id")
            if sent is not None:
                sent.append(uploads)
    assert all(repr(end.to_dict()) == repr(ends[0].to_dict()) for end in ends)
    return ends[0]


def _combine(uploads):
    result = {}
    assert all(upload.keys() == uploads[0].keys() for upload in uploads)
    for name in uploads[0]:
        operation = FIXED.operation_for(name)
        rows = np.stack([upload[name] for upload in uploads], casting="no")
        assert not (operation.guard and operation.guard.faults(rows).any()), name
        result[name] = operation.combine(rows, np.ones(len(rows)))
        assert rows.dtype.kind in "SU" or np.isfinite(result[name]).all(), name
    return result
