"""The viewer over HTTP: on loopback, to those who have its link, and to no other site's page."""

import asyncio
import json
import logging
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, HTTPError, RequestHandler, StaticFileHandler

from wsi_pipeline.core.errors import PipelineError, UsageError
from wsi_pipeline.viewer.desk import Desk
from wsi_pipeline.viewer.layers import shapes_of
from wsi_pipeline.viewer.nuclei import describe_nucleus, outlines_in
from wsi_pipeline.viewer.steps import Step

logger = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
_HOST_NAMES = (LOOPBACK, "localhost", "[::1]")
"""With any port, since an SSH tunnel may use another."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_PAGE = Path(__file__).with_name("page")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_OLD_LINK = (
    "This link is no longer valid: the viewer makes a new one each time it starts. "
    "Open the link that it printed last."
)
_UNEXPECTED = "The viewer could not answer (status {}). Its terminal may say why."
_MAX_BODY_BYTES = 2_000_000
_MAX_ZOOM = 24


class _Guarded(RequestHandler):
    """The token is the path's first part, which the page's own links then carry."""

    def set_default_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        request, token = self.request, self.settings["token"]
        is_own = request.headers.get("Origin") in (None, f"http://{request.host}")
        has_token = secrets.compare_digest(request.path.split("/")[1].encode(), token.encode())
        if not (has_token and is_own and request.host_name in _HOST_NAMES):
            raise HTTPError(403)

    def write_error(self, status_code: int, **details: Any) -> None:
        """The page shows these words, and so does a browser that follows an old link."""
        self._say(status_code, _OLD_LINK if status_code == 403 else _UNEXPECTED.format(status_code))

    def _say(self, status_code: int, text: str) -> None:
        self.set_status(status_code)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.write(text)


class _Page(_Guarded, StaticFileHandler):
    def get_content_type(self) -> str:
        """Windows often calls JavaScript plain text, which no browser runs as a module."""
        return f"{_MEDIA_TYPES[Path(self.absolute_path or '').suffix]}; charset=utf-8"


class _Api(_Guarded):
    async def get(self, name: str) -> None:
        await self._answer(self._read, name, self.settings["readers"])

    async def post(self, name: str) -> None:
        await self._answer(self._change, name, self.settings["writer"])

    def _read(self, desk: Desk, name: str) -> Any:
        if name in ("status", "study", "verdicts"):
            return getattr(desk, name)()
        slide_id, argument = self.get_query_argument("id", strip=False), self.get_query_argument
        if name in ("slide", "marks", "examples"):
            return getattr(desk, name)(slide_id)
        tiles = desk.tiles(slide_id)
        if name == "tile" and 0 <= (zoom := int(argument("zoom"))) <= _MAX_ZOOM:
            return tiles.tile(
                argument("layer"), zoom, int(argument("row")), int(argument("column"))
            )
        if name == "heat":
            return tiles.overlay(argument("layer")).scale
        if name == "shapes":
            return shapes_of(tiles.result)
        if name == "outlines":
            box = list(map(float, argument("box").split(",")))
            return outlines_in(tiles.result, box, argument("column"))
        if name == "nucleus":
            return describe_nucleus(tiles.result, float(argument("x")), float(argument("y")))
        raise HTTPError(404)

    def _change(self, desk: Desk, name: str) -> Any:
        if name != "step":
            raise HTTPError(404)
        step = Step.model_validate_json(self.request.body)
        return desk.step(self.get_query_argument("id", strip=False), step)

    async def _answer(self, work: Callable[[Desk, str], Any], name: str, pool: Executor) -> None:
        """Status 400 is a refusal. After a 503, as for a full disk, the page tries again."""

        def encoded() -> tuple[bytes, str]:
            answer = work(self.settings["desk"], name)
            is_picture = isinstance(answer, tuple)
            return answer if is_picture else (json.dumps(answer).encode(), "application/json")

        try:
            body, kind = await asyncio.wrap_future(pool.submit(encoded))
        except (PipelineError, ValueError, OSError) as error:
            self._say(503 if isinstance(error, OSError) else 400, str(error))
        else:
            self.set_header("Content-Type", kind)
            self.write(body)


class Viewer:
    """A running viewer. Open its ``url``, and ``close`` it or use it in a ``with`` block."""

    def __init__(self, desk: Desk, port: int) -> None:
        try:
            sockets = bind_sockets(port, LOOPBACK)
        except (OSError, OverflowError) as error:
            raise UsageError(
                f"Port {port} cannot be used: {error}. Give another --port."
            ) from error
        token, self._desk = secrets.token_hex(16), desk
        self.url = f"http://{LOOPBACK}:{sockets[0].getsockname()[1]}/{token}/"
        self._readers, self._loop = ThreadPoolExecutor(3), asyncio.new_event_loop()
        self._writer = ThreadPoolExecutor(1)  # So that no step waits behind pictures.
        page = {"path": _PAGE, "default_filename": "index.html"}
        application = Application(
            [(r"/\w+/api/(\w+)", _Api), (r"/\w+/([\w.]*)", _Page, page), (".*", _Guarded)],
            token=token,
            desk=desk,
            readers=self._readers,
            writer=self._writer,
            log_function=lambda handler: None,  # A request's line holds the token.
        )
        self._closing = asyncio.Event()

        async def serve() -> None:
            server = HTTPServer(application, max_body_size=_MAX_BODY_BYTES)
            server.add_sockets(sockets)
            await self._closing.wait()
            server.stop()
            await server.close_all_connections()

        self._thread = threading.Thread(
            target=self._loop.run_until_complete, args=[serve()], daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        """Stop serving, and wait until the tables have all that was reviewed."""
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()
        self._readers.shutdown()
        self._writer.shutdown()
        self._desk.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Viewer at {self.url}>"
