"""The scan for objects that no row refers to."""

import io
from uuid import uuid4

import pytest

from tests.support.servers import BUCKET, s3, sql
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def test_the_scan_waits_for_no_object_that_it_has_already_condemned(stack, gates):
    """Or it could deadlock with the deletion of those that are due."""
    first, second = uuid4(), uuid4()
    condemned = "SELECT true FROM garbage WHERE object_id = $1"
    s3(stack).put_object(BUCKET, str(first), io.BytesIO(b"x"), 1)
    gates.sql("BEGIN")
    eventually(lambda: gates.sql(f"{condemned} FOR UPDATE", first))
    s3(stack).put_object(BUCKET, str(second), io.BytesIO(b"x"), 1)
    eventually(lambda: sql(stack, condemned, second))
    for name in (first, second):
        s3(stack).remove_object(BUCKET, str(name))
