"""Fills a new data folder from a backup."""

import asyncio
import os
import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import IO, BinaryIO, cast

import asyncpg
from pydantic import ValidationError

from fedgrove_local.backups import servers
from fedgrove_local.backups.contents import DATABASE, MANIFEST, OBJECTS, Checksummed, Manifest
from fedgrove_local.backups.servers import BUCKET, Servers
from fedgrove_local.errors import StackError
from fedgrove_local.folder import DataFolder
from fedgrove_schema.operator_api import OperatorAccess

#: Event positions jump by this much, which is more than can have passed since the backup.
_POSITIONS_SKIPPED = 10**9


def restore(path: Path, folder: DataFolder) -> Manifest:
    try:
        with tarfile.open(path, "r:") as tar:
            members = {member.name: member for member in tar if member.isfile()}
            backup = _Backup(tar, members)
            manifest = Manifest.model_validate_json(backup.open(MANIFEST).read())
            with folder.filling():
                folder.set_secrets(manifest.secrets)
                api_key = manifest.secrets.admin_api_key
                folder.set_operator_access(OperatorAccess(url=manifest.url, api_key=api_key))
                asyncio.run(_restore(backup, manifest, folder))
    except tarfile.TarError, ValidationError:
        raise StackError(
            f"{path} is damaged, cut short, or not a backup that this version of Fedgrove can "
            "read; use another copy."
        ) from None
    except servers.FAILURES as error:
        cause = getattr(error, "code", None) or type(error).__name__
        raise StackError(f"A server failed during the restore ({cause}); is there room?") from None
    return manifest


class _Backup:
    """Reads members by name and never extracts them, so none can choose a path to write to."""

    def __init__(self, tar: tarfile.TarFile, members: dict[str, tarfile.TarInfo]) -> None:
        self._tar, self.members = tar, members

    def open(self, name: str) -> Checksummed:
        if name not in self.members:
            raise tarfile.ReadError(name)
        return Checksummed(cast(IO[bytes], self._tar.extractfile(self.members[name])))


async def _restore(backup: _Backup, manifest: Manifest, folder: DataFolder) -> None:
    with tempfile.TemporaryFile(dir=folder.path) as dump:
        shutil.copyfileobj(copied := backup.open(DATABASE), dump)
        _verify(manifest, DATABASE, copied)
        dump.seek(0)
        async with servers.started(folder) as target:
            await target.run_tool("pg_restore", "--single-transaction", "--no-owner", stdin=dump)
            await _skip_positions(target)
            store = target.store()
            store.make_bucket(BUCKET)
            for name in manifest.members.keys() - {DATABASE}:
                file, key = backup.open(name), name.removeprefix(OBJECTS)
                size = backup.members[name].size
                await asyncio.to_thread(store.put_object, BUCKET, key, cast(BinaryIO, file), size)
                _verify(manifest, name, file)
            os.sync()  # MinIO does not fsync the folders that hold its objects.


def _verify(manifest: Manifest, name: str, read: Checksummed) -> None:
    if read.crc != manifest.members.get(name):
        raise tarfile.ReadError(name)


async def _skip_positions(target: Servers) -> None:
    """Move every branch's event position past any that a leaf may have seen since the backup.

    Otherwise that leaf would skip the new events that reuse those positions.
    """
    sql = await asyncpg.connect(target.database_url)
    try:
        query = "UPDATE branches SET last_position = last_position + $1"
        await sql.execute(query, _POSITIONS_SKIPPED)
    finally:
        await sql.close()
