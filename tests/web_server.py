"""A web server on loopback that serves a folder, counts what it sends, and can misbehave."""

import io
import re
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    has_ranges, has_tags, delay_seconds, signature = True, True, 0, ""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), partial(_Handler, directory=folder))
        self.url, self.sent = f"http://127.0.0.1:{self.server_port}", []
        self.fault = lambda: None
        """Is called for each request, and may give a status to fail it with."""
        self.answer = lambda request: None
        """Is called for each request, and may give a status and headers to answer with."""

    def handle_error(self, *_):
        """Clients may hang up."""


class _Handler(SimpleHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def send_head(self):
        time.sleep(self.server.delay_seconds)
        if answer := self.server.answer(self):
            self.send_response(answer[0])
            for header in answer[1].items():
                self.send_header(*header)
            return self.end_headers()
        if status := self.server.fault() or 403 * (self.server.signature not in self.path):
            return self.send_error(status)
        path = Path(self.translate_path(self.path))
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (wanted and path.is_file() and self.server.has_ranges):
            self.server.sent += (
                [path.stat().st_size] if path.is_file() and self.command == "GET" else []
            )
            return super().send_head()
        with path.open("rb") as file:
            file.seek(start := int(wanted[1]))
            data = file.read(int(wanted[2]) + 1 - start)
        self.server.sent.append(len(data))
        self.send_response(206)
        self.send_header(
            "Content-Range", f"bytes {start}-{start + len(data) - 1}/{path.stat().st_size}"
        )
        self.send_header("Content-Length", len(data))
        self.end_headers()
        return io.BytesIO(data)

    def send_header(self, name, value):
        if self.server.has_tags or name != "Last-Modified":
            super().send_header(name, value)

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    with Server(folder) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
