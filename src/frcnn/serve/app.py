"""The routes, and running them."""

import asyncio
import socket
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from importlib.resources import files
from io import BytesIO
from typing import IO, Annotated, Any

import python_multipart  # noqa: F401  Starlette would miss it only at the first form
import uvicorn
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from PIL import Image
from pydantic import BaseModel

from frcnn import __version__
from frcnn.config import ServeOptions
from frcnn.errors import FrcnnError, first_line
from frcnn.images.decoding import load_fitted
from frcnn.images.depth import PixelRange
from frcnn.images.sizes import fitted_size
from frcnn.inference.streaming import Streamer
from frcnn.model.thresholds import thresholds_for, with_conf
from frcnn.serve.guard import Guard
from frcnn.serve.uploads import uploaded
from frcnn.serve.worker import Worker
from frcnn.utils.console import log

MOST_WAITING = 64
_PREVIEW_SIDE = 4096
_SECONDS_TO_STOP = 10
_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/docs": ("docs.html", "text/html"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in ("page", "connection", "drawing")},
}
_BINARY = {"type": "string", "format": "binary"}
_TAKES_AN_IMAGE: dict[str, Any] = {
    "openapi_extra": {
        "requestBody": {
            "required": True,
            "content": {
                "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _BINARY}}},
                "application/octet-stream": {"schema": _BINARY},
            },
        }
    },
    "responses": {
        400: {"description": "Not an image, or a damaged one"},
        403: {"description": "From another site's page, or under a foreign host name"},
        413: {"description": "Over 50 MB or 100 megapixels"},
        503: {"description": "The queue is full"},
    },
}


class Detection(BaseModel):
    box: tuple[float, float, float, float]
    label: str
    score: float


class Prediction(BaseModel):
    """A box is x1 y1 x2 y2 in the pixels of the upright image. The best detection comes first."""

    image: None
    width: int
    height: int
    detections: list[Detection]


def create_app(predictor: Streamer, options: ServeOptions) -> FastAPI:
    app = FastAPI(title="frcnn", version=__version__, docs_url=None, redoc_url=None)
    allowed = [name.strip() for name in (options["allow_host"] or "").split(",") if name.strip()]
    app.add_middleware(Guard, listens_on=options["host"], allowed=allowed)
    worker = Worker(predictor, options)
    previews = ThreadPoolExecutor(1)
    waiting = 0
    pixel_range = predictor.spec.resize_rule.pixel_range
    spec = with_conf(predictor.spec, options["conf"])
    defaults = thresholds_for(spec, classes=options["classes"])
    served = {
        name: round(float(own), 4) for name, own in zip(spec.classes, defaults, strict=True) if own <= 1
    }
    # A wrong option fails now, and not in each request.
    worker.submit(Image.new("RGB", (64, 64)), defaults).result()

    @asynccontextmanager
    async def admitted(request: Request) -> AsyncIterator[IO[bytes]]:
        nonlocal waiting
        if waiting >= MOST_WAITING:
            raise HTTPException(503, "the queue is full; try again", {"Retry-After": "1"})
        waiting += 1
        try:
            async with uploaded(request) as file:
                yield file
        except asyncio.CancelledError:  # uvicorn would print its traceback
            raise HTTPException(503, "the server is stopping") from None
        except FrcnnError as error:
            raise HTTPException(400, str(error).removeprefix("image: ")) from None
        finally:
            waiting -= 1

    @app.post("/predict", response_model=Prediction, **_TAKES_AN_IMAGE)
    async def predict(
        request: Request,
        conf: Annotated[
            str | None, Query(description="The lowest score to keep: 0.4, or cat=0.1,dog=0.6")
        ] = None,
    ) -> Response:
        """The objects in one image, which is the body or a form's file."""
        try:
            thresholds = thresholds_for(spec, conf, options["classes"])
        except FrcnnError as error:
            raise HTTPException(422, str(error)) from None
        async with admitted(request) as file:
            return JSONResponse((await asyncio.wrap_future(worker.submit(file, thresholds))).to_dict())

    @app.post("/preview", response_class=Response, **_TAKES_AN_IMAGE)
    async def preview(request: Request) -> Response:
        """The image as an upright JPEG, for types that a browser cannot show."""
        async with admitted(request) as file:
            return Response(
                await asyncio.wrap_future(previews.submit(_as_jpeg, file, pixel_range)),
                media_type="image/jpeg",
            )

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """The model's classes and default confidence, and how many requests are in the queue."""
        return {
            "status": "ok",
            "classes": list(served),
            "confidence": spec.confidence,
            "thresholds": served,
            "waiting": waiting,
        }

    async def page(request: Request) -> Response:
        name, kind = _PAGE[request.scope["route"].path]
        policy = {"Content-Security-Policy": "default-src 'self'; img-src blob: data:"}
        return Response((files("frcnn.serve") / "page" / name).read_bytes(), headers=policy, media_type=kind)

    for route in _PAGE:
        app.get(route, include_in_schema=False)(page)
    return app


def serve(predictor: Streamer, options: ServeOptions) -> None:
    host = options["host"]
    port = options["port"]
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise FrcnnError(f"cannot listen on {host}, port {port}: {first_line(error)}") from None
    with listener, suppress(KeyboardInterrupt):
        # Or a body would wait 40 ms behind its header.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(
            create_app(predictor, options), log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_STOP
        )
        name = f"[{host}]" if ":" in host else host
        log.info(f"Serving on http://{name}:{listener.getsockname()[1]} (Ctrl-C stops)")
        uvicorn.Server(config).run([listener])


def _as_jpeg(file: IO[bytes], pixel_range: PixelRange | None) -> bytes:
    image, _ = load_fitted(
        file,
        lambda width, height: fitted_size(width, height, min(_PREVIEW_SIDE, max(width, height))),
        pixel_range,
    )
    content = BytesIO()
    image.save(content, "JPEG", quality=92)
    return content.getvalue()
