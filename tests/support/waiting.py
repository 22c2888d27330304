"""Waits on a condition."""

import time

#: Long enough for a part to start on a busy machine.
START_S = 150


def eventually(condition, timeout_s=60):
    """Return the first truthy value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s: {condition}"
        time.sleep(0.02)
    return value
