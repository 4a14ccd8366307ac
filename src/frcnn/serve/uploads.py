"""Takes an image from a request, within limits, before anything is decoded."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from tempfile import SpooledTemporaryFile
from typing import IO

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from frcnn.images.decoding import TooManyPixels, stored_size

MOST_BYTES = 50_000_000
MOST_PIXELS = 100_000_000
_FORM_OVERHEAD = 10_000  # boundaries and headers
_IN_MEMORY = 1 << 20  # a larger upload waits on disk
_SECONDS_TO_UPLOAD = 120


@asynccontextmanager
async def uploaded(request: Request) -> AsyncIterator[IO[bytes]]:
    """The body, or the one file of a form."""
    is_form = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
    request = _limited(request, MOST_BYTES + _FORM_OVERHEAD if is_form else MOST_BYTES)
    try:
        async with asyncio.timeout(_SECONDS_TO_UPLOAD):
            file = await (_form_file(request) if is_form else _body(request))
    except TimeoutError, ClientDisconnect:
        raise HTTPException(408, f"the upload did not end within {_SECONDS_TO_UPLOAD} s") from None
    with file:
        await asyncio.to_thread(_check_header, file)
        yield file


def _limited(request: Request, most: int) -> Request:
    """A chunked upload states no length, so its bytes are counted too."""
    refusal = HTTPException(413, f"the upload is over {MOST_BYTES // 10**6} MB")
    seen = 0
    if int(request.headers.get("content-length", 0)) > most:
        raise refusal

    async def receive() -> Message:
        nonlocal seen
        message = await request.receive()
        seen += len(message.get("body", b""))
        if seen > most:
            raise refusal
        return message

    return Request(request.scope, receive)


async def _body(request: Request) -> IO[bytes]:
    file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
    try:
        async for chunk in request.stream():
            file.write(chunk)
    except BaseException:
        file.close()
        raise
    return file


async def _form_file(request: Request) -> IO[bytes]:
    for value in (await request.form(max_files=1, max_fields=20)).values():
        if isinstance(value, UploadFile):
            return value.file
    raise HTTPException(400, "the form holds no file")


def _check_header(file: IO[bytes]) -> None:
    try:
        width, height = stored_size(file)
        too_large = width * height > MOST_PIXELS
    except TooManyPixels:
        too_large = True
    if too_large:
        raise HTTPException(413, f"the image has over {MOST_PIXELS // 10**6} megapixels")
