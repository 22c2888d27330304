"""An array's header is not blamed for a fault of the interpreter's."""

import ast
import gc
import sys

import numpy as np

from fedgrove_schema.archive import npy


def test_a_header_is_read_though_other_python_is_parsed_meanwhile():
    header, interruptions = npy.encode_header(np.dtype("f4"), (1,) * 31 + (77,)), []

    def interrupt(phase, _):
        """A collection in mid-parse, which is also when another thread can get its turn."""
        if sys._getframe(1).f_code.co_name == "parse" and len(interruptions) < 8:
            interruptions.append(ast.parse("1"))

    usual = gc.get_threshold()
    gc.callbacks.append(interrupt)
    gc.set_threshold(1)
    try:
        assert npy.parse_header(header).shape[-1] == 77
    finally:
        gc.set_threshold(*usual)
        gc.callbacks.remove(interrupt)
