"""Reads an upload's multipart body as it arrives."""

from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import Request
from pydantic import ValidationError
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import ClientDisconnect

from fedgrove_api.uploads.read_slots import ReadSlot
from fedgrove_backend.http.body_limit import STREAMED
from fedgrove_backend.http.json_limits import check_json
from fedgrove_backend.settings import Settings
from fedgrove_schema.leaf_api import UploadForm, UploadMetadata
from fedgrove_schema.model import Model, explain
from fedgrove_schema.problems import Invalid, Stalled, TooLarge

_SHAPE = "An upload must be multipart/form-data with a field `data` and then a field `file`"
#: JSON this short is cheap to parse whatever it holds, so it is not measured first.
_HARMLESS_BYTES = 4096


class _Unparsed(Model):
    metadata: bytes


class MultipartForm:
    """Call `metadata` first, then `file`. No chunk is kept while the next one is awaited."""

    def __init__(self, request: Request, settings: Settings, slot: ReadSlot) -> None:
        kind, options = parse_options_header(request.headers.get("content-type"))
        if (
            kind.lower() != b"multipart/form-data"
            or not 0 < len(options.get(b"boundary", b"")) < 200
        ):
            raise Invalid(f"{_SHAPE}.")
        request.scope[STREAMED] = True
        self._receive, self._slot, self._more = request.receive, slot, True
        self._settings = settings
        self._received, self._length = 0, int(request.headers.get("content-length", 0))
        self._parts = _Parts()
        self._parser = MultipartParser(options[b"boundary"], self._parts.callbacks())

    def declared_bytes(self) -> int:
        """Return the body's length, or 0 if it gave none. Raise if no such body could be taken."""
        self._check_size(self._length)
        return self._length

    def _check_size(self, size: int) -> None:
        if size > self._settings.max_upload_bytes + self._settings.max_json_bytes:
            raise too_large(self._settings)

    async def metadata(self) -> UploadMetadata:
        if await self._next() != "data":
            raise Invalid(f"{_SHAPE}; `data` is not first.")
        text = bytearray()
        while isinstance(item := await self._next(), memoryview):
            text += item
            if len(text) > self._settings.max_json_bytes:
                raise TooLarge(f"The field `data` is over {self._settings.max_json_bytes} bytes.")
        if item != "file":
            raise Invalid(f"{_SHAPE}; `file` is not second.")
        try:
            if len(text) > _HARMLESS_BYTES:
                check_json(text, self._settings)
                check_json(_Unparsed.model_validate_json(text).metadata, self._settings)
            return UploadForm.model_validate_json(text).metadata
        except ValidationError as error:
            raise Invalid(f"The field `data` is invalid: {explain(error.errors())}.") from None

    async def file(self, take: Callable[[memoryview], Awaitable[None]]) -> None:
        while isinstance(item := await self._next(), memoryview):
            await take(item)
            del item
        if item is not None:
            raise Invalid(f"{_SHAPE}; nothing may follow `file`.")

    async def _next(self) -> str | memoryview | None:
        while not self._parts.parsed:
            await self._parse_more()
        return self._parts.parsed.popleft()

    async def _parse_more(self) -> None:
        if not self._more:
            raise Invalid(f"{_SHAPE}; this one is cut short.")
        try:
            message = await self._slot.receive(self._receive, self._settings.stalled_upload_s)
        except TimeoutError:
            raise Stalled("The upload stalled; send it again.") from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk, self._more = message.get("body", b""), message.get("more_body", False)
        self._received += len(chunk)
        self._check_size(self._received)
        try:
            self._parser.write(chunk)
        except FormParserError:
            raise Invalid(f"{_SHAPE}; this one is malformed.") from None


class _Parts:
    """Collects the parser's callbacks as a queue."""

    def __init__(self) -> None:
        #: Each part adds its name and then its bytes. None marks the end of the form.
        self.parsed: deque[str | memoryview | None] = deque()
        self._header, self._disposition = bytearray(), b""

    def callbacks(self) -> Any:
        return {
            "on_header_field": self._on_header,
            "on_header_value": self._on_header,
            "on_header_end": self._on_header_end,
            "on_headers_finished": self._on_part,
            "on_part_data": self._on_data,
            "on_end": lambda: self.parsed.append(None),
        }

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _on_header_end(self) -> None:
        if self._header.lower().startswith(name := b"content-disposition"):
            self._disposition = bytes(self._header[len(name) :])
        self._header.clear()

    def _on_part(self) -> None:
        name = parse_options_header(self._disposition)[1].get(b"name", b"")
        self.parsed.append(name.decode("latin-1"))
        self._disposition = b""

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        self.parsed.append(memoryview(data)[start:end])


def too_large(settings: Settings) -> TooLarge:
    return TooLarge(
        f"The file is over the limit of {settings.max_upload_bytes} bytes; send less, or ask the "
        "operator to raise it."
    )
