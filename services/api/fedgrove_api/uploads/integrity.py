"""Checks an upload against the size and digest that its sender declared."""

import base64
import hashlib
import json
from collections.abc import Mapping
from uuid import UUID

from fedgrove_api.uploads.multipart import too_large
from fedgrove_backend.settings import Settings
from fedgrove_schema.leaf_api import UploadMetadata
from fedgrove_schema.problems import Invalid


class IntegrityCheck:
    def __init__(
        self,
        leaf_id: UUID,
        headers: Mapping[str, str],
        metadata: UploadMetadata,
        settings: Settings,
    ) -> None:
        self._leaf_id, self._timestamp, self._settings = leaf_id, metadata.timestamp, settings
        digests = (headers.get("x-bk-file-digest"), metadata.file_digest)
        self._digests = [digest for digest in digests if digest]
        sizes = (headers.get("x-bk-file-size"), metadata.file_size)
        self._sizes = [str(size) for size in sizes if size is not None]
        self._size = 0
        # Our SDK's timestamps are unique, and the archive's CRCs cover its bytes, so it sends no
        # digest and nothing is hashed twice.
        self._hash = hashlib.sha256() if self._digests or not metadata.fedgrove else None

    def early_resend_key(self) -> bytes | None:
        """Return the key that identifies a re-send, if it is known before the file is read."""
        if self._hash and not self._digests:
            return None
        return self._key(self._digests[0] if self._digests else "")

    def check_limit(self) -> None:
        for size in self._sizes:
            if size.isdecimal() and (len(size) > 20 or int(size) > self._settings.max_upload_bytes):
                raise too_large(self._settings)

    def update(self, chunk: memoryview) -> None:
        self._size += len(chunk)
        if self._size > self._settings.max_upload_bytes:
            raise too_large(self._settings)
        if self._hash:
            self._hash.update(chunk)

    def verify(self) -> bytes | None:
        """Check the whole file, and return the key that identifies a re-send of it."""
        if any(size != str(self._size) for size in self._sizes):
            raise Invalid(
                f"The file's size, {self._size} bytes, is not the declared size; send it again.",
                "size_mismatch",
            )
        digest = f"sha256={base64.b64encode(self._hash.digest()).decode()}" if self._hash else ""
        if any(declared != digest for declared in self._digests):
            raise Invalid(
                "The file's SHA-256 checksum is not the declared digest (sha256=<base64>); "
                "send it again.",
                "digest_mismatch",
            )
        return self._key(digest)

    def _key(self, digest: str) -> bytes | None:
        if self._timestamp is None:
            return None
        return resend_key(self._leaf_id, digest, self._timestamp)


def resend_key(leaf_id: UUID, digest: str, timestamp: str | float) -> bytes:
    return hashlib.sha256(json.dumps([str(leaf_id), digest, timestamp]).encode()).digest()
