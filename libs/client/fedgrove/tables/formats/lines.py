"""Reads a text file as pieces of UTF-8 that end with a line."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from fedgrove.errors import InvalidInput
from fedgrove.tables.encodings import as_western

MAX_LINE_BYTES = 2**24

#: The first piece and the last lines are read row by row, so they are kept small.
SMALL_BYTES, _PIECE_BYTES, _LAST_LINES = 2**18, 2**22, 40
#: A byte order mark shows these encodings. Without one, the zero bytes of UTF-16 do.
_SIGNS = {
    rb"\xff\xfe\0\0|\0\0\xfe\xff": "utf-32",
    rb"\xff\xfe|\xfe\xff": "utf-16",
    rb"([^\0]\0){2}": "utf-16-le",
    rb"(\0[^\0]){2}": "utf-16-be",
    rb"": "utf-8",
}


def pieces(path: Path, file: IO[bytes], encoding: str | None, western: bool) -> Iterator[bytes]:
    start = file.read(SMALL_BYTES)
    file.seek(0)
    shown = next(name for sign, name in _SIGNS.items() if re.match(sign, start))
    encoding = codecs.lookup(encoding or shown).name
    stream: IO[Any] = file
    if western or not encoding.startswith("utf-8") or b"\n" not in start:
        stream = io.TextIOWrapper(file, "latin-1" if western else encoding)

    newline = b"\n" if stream is file else "\n"

    def read(size: int) -> bytes:
        if isinstance(stream, io.BufferedReader):  # Finding the line's end first saves a copy.
            position = stream.tell()
            stream.seek(position + size)
            size += len(stream.readline(MAX_LINE_BYTES))
            stream.seek(position)
        piece = stream.read(size)
        rest = piece[:0] if piece.endswith(newline) else stream.readline(MAX_LINE_BYTES)
        if len(rest) == MAX_LINE_BYTES:
            raise InvalidInput(f"{path} is not a table, as it has a line of over 16 MiB.")
        if stream is file:
            return bytes(piece + rest)
        text: str = piece + rest
        return (as_western(text) if western and not text.isascii() else text).encode()

    piece = read(SMALL_BYTES).removeprefix(codecs.BOM_UTF8)
    if b"\0" in piece[:4096]:
        raise InvalidInput(f"{path} is not CSV, Excel, Parquet, Stata, SPSS or SAS.")
    while following := read(_PIECE_BYTES):
        if len(following) < SMALL_BYTES:
            piece += following
        else:
            yield piece
            piece = following
    end = len(piece)
    for _ in range(_LAST_LINES):
        end = piece.rfind(b"\n", 0, max(end, 0))
    yield from (piece[: end + 1], piece[end + 1 :]) if end > SMALL_BYTES else [piece]
