"""Files and folders at URLs, with as much of `pathlib.Path` as reading slides needs.

A URL may hold a password or a signature. Only the requests themselves ever see those.
"""

import errno
import hashlib
import io
import os
import string
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote, urlsplit

from wsi_pipeline.core.folder import file_system

Value = TypeVar("Value")
Span = tuple[int, int]
"""The start and the end of some bytes."""

ATTEMPTS, FIRST_PAUSE_SECONDS = 6, 0.3
_LONGEST_PAUSE_SECONDS = 120
_AT_ONCE = 16
_SAMPLES, _SAMPLE_BYTES = 16, 1 << 14
_READ_AHEAD_BYTES = 1 << 16
_VERSION_KEYS = ("ETag", "etag", "md5Hash", "generation", "Last-Modified", "LastModified", "mtime")


class Stat(NamedTuple):
    st_size: int
    version: str
    """Changes when the object is replaced: its server's tag, or else a hash of some bytes."""


@dataclass(frozen=True, repr=False)
class Remote:
    """Every failure is an OSError whose text is fit for logs and results."""

    url: str

    def __str__(self) -> str:
        parts = urlsplit(self.url)
        if not self._is_web:
            return self.url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    __repr__ = __str__

    def __truediv__(self, name: str) -> "Remote":
        """A query string goes along, since a signature can be that of a whole folder."""
        scheme, _, rest = self.url.partition("://")
        place, mark, query = rest.partition("?") if self._is_web else (rest, "", "")
        host, _, path = place.partition("/")
        path = os.path.normpath(PurePosixPath("/", path, quote(name) if self._is_web else name))
        return Remote(f"{scheme}://{host}{path.replace(os.sep, '/')}{mark}{query}")

    @property
    def name(self) -> str:
        name = PurePosixPath(str(self).partition("://")[2].partition("/")[2]).name
        return unquote(name) if self._is_web else name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "Remote":
        return self / ".."

    def absolute(self) -> "Remote":
        return self

    resolve = absolute

    def stat(self) -> Stat:
        facts = self._info()
        if facts["type"] == "directory" or facts["size"] is None:
            raise OSError(errno.EISDIR, "it is no file of a known size", str(self))
        version = next((facts[key] for key in _VERSION_KEYS if facts.get(key)), "")
        return Stat(facts["size"], str(version) or self._hash_samples(facts["size"]))

    def is_dir(self) -> bool:
        """A web server has no folders as such, but may list one at a URL that has no suffix."""
        if self._is_web:
            return not self.suffix and self._info()["mimetype"] == "text/html"
        return self._info()["type"] == "directory"

    def listing(self) -> tuple[list[str], list[str]]:
        """The names of the folders in this one, and of the files."""
        inside = str(self).rstrip("/") + "/"
        url = self.url.replace("?", "/?") if "?" in self.url else self.url.rstrip("/") + "/"
        names: tuple[set[str], set[str]] = set(), set()
        for entry in self._ask(lambda fs: fs.ls(url, detail=True)):
            own = (
                Remote(entry["name"]) if self._is_web else self / PurePosixPath(entry["name"]).name
            )
            is_folder = entry["type"] == "directory"
            if str(own).startswith(inside) and (is_folder or entry["name"][-1] != "/"):
                names[not is_folder].add(own.name if str(own) != inside else "")
        return sorted(names[0] - {""}), sorted(names[1] - {""})

    def iterdir(self) -> Iterator["Remote"]:
        return (self / name for names in self.listing() for name in names)

    def read_bytes(self) -> bytes:
        return self._ask(lambda fs: fs.cat_file(self.url))

    def open(self, mode: str = "rb") -> IO[bytes]:
        """Open the object as a file that is read by ranges."""
        return io.BufferedReader(_Ranges(self), _READ_AHEAD_BYTES)

    def has_ranges(self) -> bool:
        """Whether the server sends part of a file if asked. Some send the whole of it."""
        return not self._is_web or self._ask(lambda fs: _web_info(fs, self.url, "GET"))["partial"]

    def read_spans(self, spans: Sequence[Span]) -> Iterator[bytes]:
        """The bytes of each span, in order, from several requests at a time."""

        def read(span: Span) -> bytes:
            data = self._ask(lambda fs: fs.cat_file(self.url, start=span[0], end=span[1]))
            if len(data) != span[1] - span[0]:
                raise OSError(errno.EIO, "it has changed since it was opened", str(self))
            return data

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            for first in range(0, len(spans), 4 * _AT_ONCE):  # So that few wait in memory.
                yield from pool.map(read, spans[first : first + 4 * _AT_ONCE])

    def download(self, target: Path) -> None:
        self._ask(lambda fs: fs.get_file(self.url, str(target)))

    @property
    def _is_web(self) -> bool:
        return self.url.startswith("http")

    def _hash_samples(self, size: int) -> str:
        """A hash of bytes from all over the file, or of its start if the server has no ranges."""
        if size <= _SAMPLES * _SAMPLE_BYTES:
            data = self.read_bytes()
        elif self.has_ranges():
            starts = [(size - _SAMPLE_BYTES) * n // (_SAMPLES - 1) for n in range(_SAMPLES)]
            data = b"".join(self.read_spans([(at, at + _SAMPLE_BYTES) for at in starts]))
        else:
            count = _SAMPLES * _SAMPLE_BYTES
            data = self._ask(lambda fs: _web_info(fs, self.url, "GET", count))["start"]
        return hashlib.sha256(data).hexdigest()

    def _info(self) -> dict[str, Any]:
        return self._ask(
            lambda fs: _web_info(fs, self.url, "HEAD") if self._is_web else fs.info(self.url)
        )

    def _ask(self, request: Callable[[Any], Value]) -> Value:
        import tenacity

        options = {}
        if self._is_web:
            from aiohttp import ClientTimeout

            client = {
                "timeout": ClientTimeout(sock_connect=30, sock_read=60),
                "trust_env": True,
                # Lengths and ranges would else be those of a compressed copy.
                "headers": {"Accept-Encoding": "identity"},
                # A signature is of the URL as it was given, which must not be encoded anew.
                "requote_redirect_url": False,
            }
            options = {"client_kwargs": client, "encoded": True}
        fs = file_system(str(self), **options)
        pause = tenacity.wait_exponential(FIRST_PAUSE_SECONDS)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: _explain(error)[0] == errno.EIO),
            wait=lambda attempt: max(pause(attempt), _retry_after(attempt)),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            reraise=True,
        )
        try:
            return retrying(request, fs)
        except Exception as error:  # Each file system has errors of its own, which quote the URL.
            explained = OSError(*_explain(error), str(self))
        raise explained


Place = Path | Remote


def locate(typed: "str | os.PathLike[str] | Remote") -> Place:
    """A local path or a URL, as the user gave it."""
    if isinstance(typed, Remote):
        return typed
    text = os.fspath(typed).removeprefix("file://")
    scheme, mark, rest = text.partition("://")
    if not (mark and scheme.isalnum()):
        return Path(text)
    is_web = scheme.lower().startswith("http")
    return Remote(f"{scheme.lower()}://{quote(rest, string.punctuation) if is_web else rest}")


def _web_info(fs: Any, url: str, method: str, count: int = 0) -> dict[str, Any]:
    """What a server says of a file, and the first ``count`` bytes that it sends.

    Many servers, and signed links, answer HEAD with an error or without a length. fsspec's own
    ``info`` would then ask for the whole file.
    """
    from fsspec.asyn import sync

    async def ask(method: str) -> dict[str, Any]:
        headers = {"Range": "bytes=0-0"} if method == "GET" else {}
        session = await fs.set_session()
        async with session.request(method, fs.encode_url(url), headers=headers) as answer:
            is_told = answer.content_length if answer.ok else _may_pass(answer.status)
            if method == "HEAD" and not is_told:
                return await ask("GET")
            if not (is_empty := answer.status == 416):  # An empty file has no first byte.
                answer.raise_for_status()
            is_part = answer.status == 206
            total = answer.headers.get("Content-Range", "").rpartition("/")[2]
            size = (int(total) if total.isdigit() else None) if is_part else answer.content_length
            return {key: answer.headers.get(key) for key in _VERSION_KEYS} | {
                "size": 0 if is_empty else size,
                "type": "file",
                "mimetype": answer.content_type,
                "partial": is_part,
                "start": await answer.content.readexactly(count) if count else b"",
            }

    return sync(fs.loop, ask, method)


def _may_pass(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def _retry_after(attempt: Any) -> float:
    """The seconds that a busy server asks us to wait, as a number or as a date."""
    asked = (getattr(attempt.outcome.exception(), "headers", None) or {}).get("Retry-After", "0")
    with suppress(ValueError):
        is_date = not asked.isdigit()
        seconds = parsedate_to_datetime(asked).timestamp() - time.time() if is_date else int(asked)
        return min(max(seconds, 0), _LONGEST_PAUSE_SECONDS)
    return 0


def _explain(error: BaseException) -> tuple[int, str]:
    """An error number and a few words. EIO stands for what may pass."""
    if not isinstance(error, Exception):
        return errno.EINTR, "interrupted"
    status, is_refused = getattr(error, "status", None), isinstance(error, PermissionError)
    if status in (401, 403) or is_refused or "Credential" in type(error).__name__:
        return errno.EACCES, "access is refused; check the credentials, or whether the link expired"
    if status == 404 or isinstance(error, FileNotFoundError):
        return errno.ENOENT, "No such file or directory"
    if isinstance(status, int):
        return errno.EIO if _may_pass(status) else errno.EPROTO, f"the server answers {status}"
    return errno.EIO, f"the connection fails with {type(error).__name__}"


class _Ranges(io.RawIOBase):
    def __init__(self, remote: Remote) -> None:
        self._remote, self._size, self._at = remote, remote.stat().st_size, 0

    @property
    def name(self) -> str:
        return str(self._remote)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        span = self._at, min(self._at + len(buffer), self._size)
        data = next(self._remote.read_spans([span])) if span[0] < span[1] else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
