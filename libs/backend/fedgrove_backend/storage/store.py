"""The object store, through plain S3 calls. These block, so they run on the store's threads."""

import asyncio
import contextlib
import io
import logging
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import NamedTuple
from urllib.parse import SplitResult, quote, urlencode, urlsplit
from uuid import UUID
from xml.etree import ElementTree

import urllib3
from minio import Minio
from minio.credentials.providers import StaticProvider
from minio.deleteobjects import DeleteObject
from minio.error import MinioException, S3Error
from minio.signer import presign_v4

from fedgrove_backend.settings import Settings
from fedgrove_backend.storage.connection import Body, S3Connections, S3Response, outage
from fedgrove_backend.storage.fsync import flush_name
from fedgrove_backend.storage.local_cache import LocalCache
from fedgrove_backend.storage.spool import Spools
from fedgrove_schema.model import Model
from fedgrove_schema.problems import Unavailable

logger = logging.getLogger(__name__)


#: This also bounds MinIO's memory, which grows with every request in flight.
_THREADS = 6
_PIECE_BYTES = 256 * 1024
#: This object names the database that owns the bucket. Every other object is named by a UUID.
_OWNER = "fedgrove-installation"
_SIGNATURE_LIFE_S = 15 * 60
#: S3 lists at most this many parts at a time.
_PARTS_PER_PAGE = 1000


class StoredObject(Model):
    id: UUID
    size: int
    crc: int


class UnfinishedWrite(NamedTuple):
    object_id: UUID
    upload_id: str
    begun_at: datetime


class LostObject(Exception):
    """An object is missing, or is not what was stored. Trying again will not help."""


class ObjectStore:
    def __init__(self, settings: Settings) -> None:
        url = urlsplit(settings.storage_url)
        self.bucket = settings.storage_bucket
        self._folder = settings.storage_dir and settings.storage_dir / self.bucket
        self._connections = S3Connections()
        self._http = urllib3.PoolManager(
            maxsize=_THREADS, timeout=urllib3.Timeout(connect=3, read=20), retries=False
        )
        self._region = settings.storage_region
        self._credentials = StaticProvider(
            settings.storage_access_key, settings.storage_secret_key.get_secret_value()
        )
        self._s3 = Minio(
            url.netloc,
            credentials=self._credentials,
            secure=url.scheme == "https",
            region=self._region,
            http_client=self._http,
        )
        self.spools = Spools()
        self.local_cache = LocalCache(settings.handover_dir, settings.handover_bytes)
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="storage")

    @cached_property
    def _bucket_url(self) -> SplitResult:
        """minio-py decides whether the bucket's name goes in the host or in the path."""
        url = urlsplit(self._s3.get_presigned_url("GET", self.bucket, _OWNER))
        return url._replace(path=url.path.removesuffix(_OWNER), query="")

    def run[T](self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        """Run blocking work that uses the store."""
        return asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._http.clear()
        self._connections.close()

    def ensure_bucket(self) -> None:
        with _outages():
            try:
                if not self._s3.bucket_exists(self.bucket):
                    self._s3.make_bucket(self.bucket)
            except S3Error as error:
                if error.code != "BucketAlreadyOwnedByYou":
                    raise

    def owner(self) -> str | None:
        with _outages():
            try:
                with self._s3.get_object(self.bucket, _OWNER, length=100) as response:
                    return response.read().decode(errors="replace")
            except S3Error as error:
                if error.code != "NoSuchKey":
                    raise
        return None

    def set_owner(self, owner: str) -> None:
        with _outages():
            self._s3.put_object(self.bucket, _OWNER, io.BytesIO(owner.encode()), len(owner))

    def check(self) -> None:
        with _outages():
            if not self._s3.bucket_exists(self.bucket):
                raise Unavailable("The bucket does not exist; run `fedgrove migrate`.")

    def put(self, object_id: UUID, body: Body, part: Mapping[str, str] | None = None) -> str:
        """Store an object, or one part of it, and return its ETag."""
        with self._request("PUT", object_id, part or {}, body=body) as response:
            response.read()
        if self._folder and not part:
            flush_name(self._folder, object_id)
        return response.headers["ETag"]

    def begin_parts(self, object_id: UUID) -> str:
        with self._request("POST", object_id, {"uploads": ""}) as response:
            return _text(_xml(response), "UploadId")

    def join_parts(self, object_id: UUID, upload_id: str, etags: list[str]) -> None:
        listing = ElementTree.Element("CompleteMultipartUpload")
        for number, etag in enumerate(etags, 1):
            part = ElementTree.SubElement(listing, "Part")
            ElementTree.SubElement(part, "PartNumber").text = str(number)
            ElementTree.SubElement(part, "ETag").text = etag
        body = ElementTree.tostring(listing)
        with self._request("POST", object_id, {"uploadId": upload_id}, body=body) as response:
            _text(_xml(response), "ETag")  # S3 may fail this call after it has sent a 200.
        if self._folder:
            flush_name(self._folder, object_id)

    def abandon_parts(self, object_id: UUID, upload_id: str) -> None:
        with contextlib.suppress(LostObject):
            self._request("DELETE", object_id, {"uploadId": upload_id}).close()

    def open(self, stored: StoredObject, start: int, stop: int) -> S3Response:
        """Begin to read the bytes `start:stop` of an object."""
        response = self._request("GET", stored.id, {}, {"Range": f"bytes={start}-{stop - 1}"})
        if response.headers.get("Content-Range") != f"bytes {start}-{stop - 1}/{stored.size}":
            with response:  # If the headers were merely cut short, this raises an outage.
                response.read_into(memoryview(bytearray(1)))
            raise LostObject(f"object {stored.id} is not of the size that was stored")
        return response

    def pieces(self, stored: StoredObject, span: range) -> Iterator[tuple[int, memoryview]]:
        """Yield some of an object's bytes with their offsets. Each piece overwrites the last."""
        buffer = memoryview(bytearray(min(len(span), _PIECE_BYTES)))
        with self.open(stored, span.start, span.stop) as response:
            for offset in span[:: len(buffer)]:
                response.read_into(piece := buffer[: span.stop - offset])
                yield offset, piece

    def delete(self, *object_ids: UUID) -> None:
        doomed = (DeleteObject(str(object_id)) for object_id in object_ids)
        with _outages():
            for failure in self._s3.remove_objects(self.bucket, doomed):
                # A corrupt object may never be deletable, and must not hold up the rest.
                logger.warning("Object %s was not deleted: %s", failure.name, failure.code)

    def object_ids(self) -> Iterator[UUID]:
        """Yield every object that Fedgrove could have written."""
        with _outages():
            for item in self._s3.list_objects(self.bucket, recursive=True):
                with contextlib.suppress(ValueError):
                    yield UUID((item.object_name or "").rpartition("/")[2])

    def unfinished_writes(self) -> list[UnfinishedWrite]:
        """Return the first page of multipart uploads. No listing of objects shows them."""
        writes = []
        for upload in self._listing("", {"uploads": ""}).iterfind("{*}Upload"):
            with contextlib.suppress(ValueError):  # Another program's object has no id for a name.
                object_id, begun_at = UUID(_text(upload, "Key")), _time(upload, "Initiated")
                writes.append(UnfinishedWrite(object_id, _text(upload, "UploadId"), begun_at))
        return writes

    def abandon_idle_parts(self, idle_s: float) -> None:
        """Drop the parts of objects whose writers have died."""
        cutoff = datetime.now(UTC) - timedelta(seconds=idle_s)
        for write in self.unfinished_writes():
            with contextlib.suppress(LostObject):  # The write has just finished.
                if max([write.begun_at, *self._part_times(write)]) < cutoff:
                    self.abandon_parts(write.object_id, write.upload_id)

    def _part_times(self, write: UnfinishedWrite) -> Iterator[datetime]:
        query = {"uploadId": write.upload_id, "max-parts": str(_PARTS_PER_PAGE)}
        while True:
            page = self._listing(write.object_id, query)
            yield from (_time(part, "LastModified") for part in page.iterfind("{*}Part"))
            if page.findtext("{*}IsTruncated") != "true":
                return
            query["part-number-marker"] = _text(page, "NextPartNumberMarker")

    def _listing(self, key: UUID | str, query: Mapping[str, str]) -> ElementTree.Element:
        with self._request("GET", key, query) as response:
            return _xml(response)

    def _request(
        self,
        method: str,
        key: UUID | str,
        query: Mapping[str, str],
        headers: Mapping[str, str] | None = None,
        body: Body = b"",
    ) -> S3Response:
        """Send a request about an object or, with an empty key, about the bucket."""
        url = self._bucket_url._replace(
            path=f"{self._bucket_url.path}{key}", query=urlencode(query, quote_via=quote)
        )
        # A presigned request leaves its body unsigned, which saves hashing it.
        signed = presign_v4(
            method=method,
            url=url,
            region=self._region,
            credentials=self._credentials.retrieve(),
            date=datetime.now(UTC),
            expires=_SIGNATURE_LIFE_S,
        )
        response = self._connections.send(method, signed, headers or {}, body)
        if response.status < 300:
            return response
        with response:
            if response.status in (404, 416) and b"NoSuchBucket" not in response.read():
                raise LostObject(f"object {key} is missing or cut short")
        raise _refused(response.status)


def _xml(response: S3Response) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(response.read().strip())
    except ElementTree.ParseError:
        raise outage("its answer is not XML") from None


def _text(parent: ElementTree.Element, element: str) -> str:
    if text := parent.findtext(f"{{*}}{element}"):
        return text
    raise outage(f"no {element} in its answer")


def _time(parent: ElementTree.Element, element: str) -> datetime:
    return datetime.fromisoformat(_text(parent, element))


def _refused(status: int) -> Unavailable:
    if status == 507:
        return Unavailable("The object store is full; ask the operator to make room.", "disk_full")
    return Unavailable(f"The object store answered {status}; try again shortly.")


@contextlib.contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except (urllib3.exceptions.HTTPError, MinioException) as error:
        # The cause is named by its type alone, because its text quotes a signed URL.
        code = error.code if isinstance(error, S3Error) else None
        raise outage(code or type(error).__name__) from None
