"""The object store, through plain S3 calls. These block, so they run on the store's threads."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import TypeVar
from urllib.parse import urlsplit
from uuid import UUID
from xml.etree import ElementTree

import urllib3
from minio import Minio
from minio.error import MinioException, S3Error

from fedgrove_backend.settings import Settings
from fedgrove_backend.spool import Spools
from fedgrove_schema.model import Model
from fedgrove_schema.problems import Unavailable

T = TypeVar("T")

#: Bounds the store's memory too, which grows with every request in flight.
_THREADS = 6
_SIGNATURE_LIFE = timedelta(minutes=15)


class StoredObject(Model):
    id: UUID
    size: int
    crc: int


class LostObject(Exception):
    """An object is missing, or is not what was stored. Trying again will not help."""


class ObjectStore:
    def __init__(self, settings: Settings) -> None:
        url = urlsplit(settings.storage_url)
        self._bucket = settings.storage_bucket
        self._http = urllib3.PoolManager(
            maxsize=2 * _THREADS, timeout=urllib3.Timeout(connect=3, read=20), retries=False
        )
        self._s3 = Minio(
            url.netloc,
            access_key=settings.storage_access_key,
            secret_key=settings.storage_secret_key.get_secret_value(),
            secure=url.scheme == "https",
            region=settings.storage_region,
            http_client=self._http,
        )
        self.spools = Spools()
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="storage")

    def run(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        """Run blocking work that uses the store."""
        return asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._http.clear()

    def ensure_bucket(self) -> None:
        with _outages():
            try:
                if not self._s3.bucket_exists(self._bucket):
                    self._s3.make_bucket(self._bucket)
            except S3Error as error:
                if error.code != "BucketAlreadyOwnedByYou":
                    raise

    def check(self) -> None:
        with _outages():
            if not self._s3.bucket_exists(self._bucket):
                raise Unavailable("The bucket does not exist; run `fedgrove migrate`.")

    def put(self, object_id: UUID, body: Iterable[bytes], size: int, **query: str) -> str:
        """Store an object, or one part of it, and return its ETag."""
        headers = {"Content-Length": str(size)}
        return self._request("PUT", object_id, query, headers, body).headers["ETag"]

    def begin_parts(self, object_id: UUID) -> str:
        reply = self._request("POST", object_id, {"uploads": ""})
        return ElementTree.fromstring(reply.data).findtext("{*}UploadId", "")

    def join_parts(self, object_id: UUID, upload_id: str, etags: list[str]) -> None:
        listing = ElementTree.Element("CompleteMultipartUpload")
        for number, etag in enumerate(etags, 1):
            part = ElementTree.SubElement(listing, "Part")
            ElementTree.SubElement(part, "PartNumber").text = str(number)
            ElementTree.SubElement(part, "ETag").text = etag
        body = ElementTree.tostring(listing)
        reply = self._request("POST", object_id, {"uploadId": upload_id}, body=body)
        if b"<Error>" in reply.data:  # S3 may fail this call after it has sent a 200.
            raise _refused(reply)

    def abandon_parts(self, object_id: UUID, upload_id: str) -> None:
        with contextlib.suppress(LostObject):
            self._request("DELETE", object_id, {"uploadId": upload_id})

    def read(self, stored: StoredObject, start: int, stop: int, piece: int) -> Iterator[bytes]:
        """Yield the bytes `start:stop` of an object."""
        headers = {"Range": f"bytes={start}-{stop - 1}"}
        response = self._request("GET", stored.id, {}, headers, stream=True)
        try:
            if response.headers.get("Content-Range") != f"bytes {start}-{stop - 1}/{stored.size}":
                raise LostObject(f"object {stored.id} is not of the size that was stored")
            with _outages():
                yield from response.stream(piece, decode_content=False)
        finally:
            response.close()  # Leaves the connection open if the body was read to its end.
            response.release_conn()

    def delete(self, object_id: UUID) -> None:
        with contextlib.suppress(LostObject):
            self._request("DELETE", object_id, {})

    def object_ids(self) -> Iterator[UUID]:
        """Yield every object that Fedgrove could have written."""
        with _outages():
            for item in self._s3.list_objects(self._bucket, recursive=True):
                with contextlib.suppress(ValueError):
                    yield UUID((item.object_name or "").rpartition("/")[2])

    def _request(
        self,
        method: str,
        object_id: UUID,
        query: Mapping[str, str],
        headers: Mapping[str, str] | None = None,
        body: bytes | Iterable[bytes] | None = None,
        stream: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        # A presigned request leaves its body unsigned, which saves hashing it.
        url = self._s3.get_presigned_url(
            method, self._bucket, str(object_id), _SIGNATURE_LIFE, extra_query_params=dict(query)
        )
        with _outages():
            response = self._http.urlopen(
                method, url, redirect=False, headers=headers, body=body, preload_content=not stream
            )
            if response.status < 300:
                return response
            if response.status in (404, 416) and b"NoSuchBucket" not in response.data:
                raise LostObject(f"object {object_id} is missing or cut short")
            raise _refused(response)


def _refused(response: urllib3.BaseHTTPResponse) -> Unavailable:
    if response.status == 507:
        return Unavailable("The object store is full; ask the operator to make room.", "disk_full")
    return Unavailable(f"The object store answered {response.status}; try again shortly.")


@contextlib.contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except (urllib3.exceptions.HTTPError, MinioException) as error:
        # The cause is named by its type alone, because its text quotes a signed URL.
        cause = error.code if isinstance(error, S3Error) else type(error).__name__
        raise Unavailable(f"The object store failed ({cause}); try again shortly.") from None
