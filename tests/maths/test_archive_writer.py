"""What the SDK writes, NumPy reads; and what it reads is what was written."""

import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fedgrove.archives import Archive, gathered, read_arrays

DTYPES = st.sampled_from(["?", "i1", ">i4", "u8", "f2", "f4", ">f8", "c8", "S3", "U2"])
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0)
ARRAYS = st.builds(lambda a, turn: a.T if turn else a, arrays.arrays(DTYPES, SHAPES), st.booleans())
NAMES = st.text(st.characters(categories=["L", "N", "P"]), min_size=1, max_size=8)


@given(st.dictionaries(NAMES, ARRAYS, min_size=1, max_size=4), st.integers(1, 300))
def test_an_archive_round_trips_in_pieces_of_any_size(fields, piece):
    archive = Archive(fields, None)
    content = b"".join(gathered(archive.pieces()))
    assert len(content) == archive.size
    pieces = (content[start : start + piece] for start in range(0, len(content), piece))
    for read in (dict(np.load(io.BytesIO(content))), read_arrays(pieces)):
        assert read.keys() == fields.keys()
        for name, values in fields.items():
            assert (read[name].dtype, read[name].shape) == (values.dtype, values.shape)
            assert read[name].tobytes() == values.tobytes()
