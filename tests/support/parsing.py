"""Leaves that are threads all call `np.load`, which parses each header as Python."""

import ast
import threading


def parse_one_at_a_time():
    """Before Python 3.11.8, two parses at once can fail with a SystemError."""
    parse, lock = ast.parse, threading.RLock()

    def alone(*arguments, **options):
        with lock:
            return parse(*arguments, **options)

    ast.parse = alone
