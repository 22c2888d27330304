"""What a backup holds. It is a plain tar file, whose last member lists the others."""

from datetime import datetime
from typing import IO, Literal

from isal.isal_zlib import crc32

from fedgrove_local.folder import Secrets
from fedgrove_schema.model import Model

MANIFEST, DATABASE, OBJECTS = "manifest.json", "database.dump", "objects/"


class Manifest(Model):
    format: Literal[1] = 1
    taken_at: datetime
    #: The URL at which the stack was served.
    url: str
    secrets: Secrets
    #: The CRC-32 of each member.
    members: dict[str, int]
    #: The objects that were already missing or damaged in the stack.
    lost: list[str]


class Checksummed:
    """Wraps a file, and keeps the CRC-32 of what has been read from it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.crc = file, 0

    def read(self, size: int = -1, /) -> bytes:
        piece = self._file.read(size)
        self.crc = crc32(piece, self.crc)
        return piece
