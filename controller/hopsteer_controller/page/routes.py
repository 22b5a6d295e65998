"""Serves the page's files. They hold no data, so they need no token."""

import hashlib
from functools import cache
from http import HTTPStatus
from importlib.resources import files
from pathlib import PurePosixPath
from typing import NamedTuple

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# With Trusted Types required and no policy allowed, the browser refuses to read any string as markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    # Asked for afresh each time, so that no browser mixes the modules of two releases.
    "Cache-Control": "no-cache",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class _File(NamedTuple):
    body: bytes
    media_type: str
    etag: str


def add_page(app: FastAPI) -> None:
    """Reads every file now, so that no request touches the disk."""
    known = _read_files()

    async def serve(http: Request) -> Response:
        file = known.get(http.path_params.get("name", "index.html"))
        if file is None:
            raise HTTPException(HTTPStatus.NOT_FOUND)
        headers = _HEADERS | {"ETag": file.etag}
        if file.etag in http.headers.get("if-none-match", ""):
            return Response(status_code=HTTPStatus.NOT_MODIFIED, headers=headers)
        return Response(file.body, headers=headers, media_type=file.media_type)

    for path in ("/", "/page/{name}"):
        app.add_api_route(path, serve, methods=["GET", "HEAD"], include_in_schema=False)


@cache
def _read_files() -> dict[str, _File]:
    known = {}
    for entry in (files(__package__) / "static").iterdir():
        if media_type := _MEDIA_TYPES.get(PurePosixPath(entry.name).suffix):
            body = entry.read_bytes()
            known[entry.name] = _File(body, media_type, f'"{hashlib.sha256(body).hexdigest()[:20]}"')
    return known
