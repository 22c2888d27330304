"""The stylesheets and scripts, under a path that changes whenever one of them does."""

import hashlib
from pathlib import Path

from fastapi import APIRouter, Response

from fedgrove_schema.problems import NotFound

router = APIRouter(include_in_schema=False)

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FOLDER = Path(__file__).with_name("static")
_FILES = {path.name: path.read_bytes() for path in sorted(_FOLDER.iterdir())}
VERSION = hashlib.sha256(b"".join(_FILES.values())).hexdigest()[:12]


@router.get("/static/{version}/{name}")
async def asset(version: str, name: str) -> Response:
    if name not in _FILES:
        raise NotFound("The dashboard has no such file; reload the page.")
    # During an upgrade, a page from another replica may ask for another version.
    keep = "max-age=31536000, immutable" if version == VERSION else "no-store"
    headers = {"cache-control": keep, "x-content-type-options": "nosniff"}
    return Response(_FILES[name], headers=headers, media_type=_TYPES[Path(name).suffix])
