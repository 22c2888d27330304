"""Whatever it is given, the archive reader either sees what `np.load` sees, or rejects the file."""

import io
import os
import random
import re
import struct
import tracemalloc
import warnings
import zipfile
import zlib

import numpy as np
import pytest

from fedgrove_schema.archive.reader import ArchiveLimits, ArchiveReader, Entry
from fedgrove_schema.problems import BadArchive, TooLarge

CASES = 1000 * int(os.environ.get("FEDGROVE_FUZZ_SCALE", 1))
DTYPES = ["?", "i1", "<i4", ">i8", "<u2", "<f2", "<f4", ">f8", "<c8", "S3", "<U2"]
NAMES = ["layer_0", "layer_1", "weighting", "dense/kernel:0", "größe", "a", "A", "a.b"]
ODD_NAMES = [
    *("../up", "a/../../b", "..\\up", "/etc/passwd", "C:\\x", "a/", ".", "", " ", "a\0b", "a\nb"),
    *("a.npy", "a.npy.npy", "layer_0.npy", "PK\x05\x06", "x" * 2000),
]


def read(content, cuts=(), limits=None):
    reader, found = ArchiveReader(limits), []
    for start, stop in zip([0, *cuts], [*cuts, len(content)], strict=True):
        for item in reader.feed(content[start:stop]):
            if isinstance(item, Entry):
                found.append((item, bytearray()))
            else:
                found[-1][1].extend(item)
    reader.finish()
    return {name: (*header[:2], _in_c_order(header, values)) for (name, header), values in found}


def _in_c_order(header, values):
    order = "F" if header.fortran_order else "C"
    return np.frombuffer(values, header.dtype).reshape(header.shape, order=order).tobytes()


def numpy_reads(content):
    with np.load(io.BytesIO(content)) as archive:
        assert len(set(archive.files)) == len(archive.files)
        return {
            name: (array.dtype, array.shape, array.tobytes()) for name, array in archive.items()
        }


def agrees(content, rng):
    """Return whether the reader took the file, having checked that it was right to."""
    cuts = sorted(rng.choices(range(len(content) + 1), k=rng.choice([1, 3, 40])))
    verdicts = []
    with warnings.catch_warnings(action="ignore"):
        for each in ((), cuts):
            try:
                verdicts.append(read(content, each))
            except BadArchive, TooLarge:
                verdicts.append(None)
        assert verdicts[0] == verdicts[1], "how the bytes arrive must not matter"
        if verdicts[0] is not None:
            assert verdicts[0] == numpy_reads(content)
    return verdicts[0] is not None


class Pipe(io.BytesIO):
    """Makes `zipfile` write each entry's sizes after it."""

    def seek(self, *_):
        raise OSError


def npy(rng):
    dtype, shape = np.dtype(rng.choice(DTYPES)), rng.choice([(), (0,), (1,), (5,), (3, 4), (300,)])
    size = dtype.itemsize * int(np.prod(shape))
    values = np.frombuffer(rng.choice([rng.randbytes(size), bytes(size)]), dtype).reshape(shape)
    file = io.BytesIO()
    np.lib.format.write_array(
        file, np.array(values, order=rng.choice("CF")), rng.choice([(1, 0), (2, 0), (3, 0)])
    )
    return file.getvalue()


def entries(rng):
    return [(f"{name}.npy", npy(rng)) for name in rng.sample(NAMES, rng.randint(1, 4))]


def zipped(rng, members, edit=lambda archive: None):
    file, wide = rng.choice([io.BytesIO, Pipe])(), rng.random() < 0.5
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(file, "w") as archive:
        for name, content in members:
            info = zipfile.ZipInfo("x")
            info.filename = name  # The constructor would tidy it.
            info.compress_type = rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
            with archive.open(info, "w", force_zip64=wide) as entry:
                entry.write(content)
        edit(archive)
    return file.getvalue()


def truncated(rng):
    content = zipped(rng, entries(rng))
    return content[: rng.choice([rng.randrange(len(content)), len(content) - rng.randint(1, 30)])]


def changed_bytes(rng):
    content = bytearray(zipped(rng, entries(rng)))
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(content))
        content[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.randbytes(rng.choice([0, 1, 1, 1, 4]))
    return bytes(content)


def lying_zip_records(rng):
    content = bytearray(zipped(rng, entries(rng)))
    record = rng.choice([found.start() for found in re.finditer(rb"PK[\x01-\x07]", content)])
    width = rng.choice([1, 2, 4])
    at = min(record + rng.randrange(4, 62, 1 if width == 1 else 2), len(content) - width)
    old = int.from_bytes(content[at : at + width], "little")
    new = rng.choice([0, -1, old + 1, old - 1, old ^ (1 << rng.randrange(8 * width))])
    content[at : at + width] = (new % 256**width).to_bytes(width, "little")
    return bytes(content)


def lying_array_header(rng):
    """The checksums are right, so only the header gives it away."""
    fields = {
        "descr": [*map(repr, DTYPES), "'O'", "'V4'", "[('a','f4')]", "('f4',(2,))", "'S0'", "4"],
        "fortran_order": ["False", "True", "False", "True", "0", "None"],
        "shape": [
            *("(4,)", "(2,2)", "(4L,)", "(1,)", "(-1,)", "(-2,-2)", "(True,4)", "(4.0,)", "[4]"),
            *("()", "(0,)", f"({2**62},4)", f"({2**64},0)", f"({2**40},)", "(" * 300 + ")" * 300),
        ],
    }
    text = ", ".join(f"'{key}': {rng.choice(values)}" for key, values in fields.items())
    header = f"{{{text}}}{rng.choice(['', '', ' # é', ' # ü' * 9])}\n".encode(
        rng.choice(["utf-8", "latin-1"])
    )
    major = rng.choice([1, 1, 1, 2, 3, 0, 4])
    length = len(header) + rng.choice([0, 0, 0, 0, 0, 0, -1, 1, -len(header)])
    prefix = b"\x93NUMPY" + bytes([major, 0]) + struct.pack("<H" if major == 1 else "<I", length)
    values = rng.randbytes(rng.choice([0, 4, 4, 8, 16, 16, 32]))
    return zipped(rng, [("odd.npy", prefix + header + values), *entries(rng)[:1]])


def odd_names(rng):
    members = entries(rng)
    name = rng.choice([*ODD_NAMES, members[0][0][:-4], members[0][0]]) + rng.choice(
        [".npy"] * 5 + [""]
    )
    members.insert(rng.randint(0, len(members)), (name, npy(rng)))
    return zipped(rng, members)


def lying_directory(rng):
    """Entries are hidden, listed twice, renamed, or laid over one another."""

    def edit(archive):
        listed = archive.filelist
        one, other = rng.choice(listed), rng.choice(listed)
        match rng.randrange(7):
            case 0:
                listed.remove(one)
            case 1:
                listed.append(one)
            case 2:
                rng.shuffle(listed)
            case 3:
                one.header_offset = other.header_offset
            case 4:
                one.filename, other.filename = other.filename, one.filename
            case 5:
                archive.comment = rng.choice([b"note", zipped(rng, entries(rng))])
            case 6:  # This extra field renames an entry.
                renaming = struct.pack("<BL", 1, zlib.crc32(one.filename.encode())) + b"other.npy"
                one.extra = struct.pack("<HH", 0x7075, len(renaming)) + renaming

    return zipped(rng, entries(rng), edit)


def joined(rng):
    first, second = (zipped(rng, entries(rng)) for _ in range(2))
    file = io.BytesIO()
    np.save(file, np.frombuffer(second, np.uint8))
    nested = zipped(rng, [("inner.npy", file.getvalue())])
    spliced = first[: rng.randrange(len(first))] + second[rng.randrange(len(second)) :]
    return rng.choice([first + second, spliced, nested, nested[: nested.rindex(b"PK\x01\x02")]])


def test_every_sound_archive_is_read_however_it_arrives():
    rng = random.Random(0)
    for _ in range(CASES // 3):
        assert agrees(zipped(rng, entries(rng)), rng)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_what_numpy_saves_is_read_a_byte_at_a_time(save):
    file = io.BytesIO()
    save(file, weighting=np.float64(4), layer_0=np.arange(50, dtype=np.float32), empty=np.ones(0))
    content = file.getvalue()
    assert read(content) == read(content, range(len(content))) == numpy_reads(content)


@pytest.mark.parametrize(
    "harmed",
    [changed_bytes, lying_zip_records, lying_array_header, odd_names, lying_directory, joined],
)
def test_a_harmed_archive_is_read_as_numpy_reads_it_or_rejected(harmed):
    rng = random.Random(1)
    verdicts = {agrees(harmed(rng), rng) for _ in range(CASES)}
    assert verdicts == {True, False}


def test_a_truncated_archive_is_rejected():
    rng = random.Random(2)
    assert not any(agrees(truncated(rng), rng) for _ in range(CASES // 3))


@pytest.mark.parametrize("name", ["../up", "a/../../b", "..\\up"])
def test_a_name_that_climbs_out_of_a_folder_is_rejected(name):
    """It would come back in the result, which someone may unzip."""
    rng = random.Random(3)
    with pytest.raises(BadArchive, match="rename"):
        read(zipped(rng, [(f"{name}.npy", npy(rng))]))


def test_an_entry_with_a_second_name_is_rejected():
    def rename(archive):
        archive.filelist[0].extra = struct.pack("<HHBL", 0x7075, 10, 1, 0) + b"b.npy"

    rng = random.Random(4)
    with pytest.raises(BadArchive, match="two names"):
        read(zipped(rng, [("a.npy", npy(rng))], rename))


def test_a_shape_past_the_limit_is_refused_before_anything_is_allocated():
    file = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": (2**38,)}
    np.lib.format.write_array_header_1_0(file, header)
    content = zipped(random.Random(5), [("huge.npy", file.getvalue())])
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge, match="huge"):
            read(content, limits=ArchiveLimits(inflated_bytes=2**30))
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
