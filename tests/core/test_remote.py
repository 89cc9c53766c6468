"""Web servers' habits, from a server on loopback."""

import time
from email.utils import formatdate

import numpy as np
import pytest

from tests.web_server import serving
from wsi_pipeline.core import remote
from wsi_pipeline.core.remote import locate

CONTENT = np.random.default_rng(0).bytes(1_000_000)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "FIRST_PAUSE_SECONDS", 0.001)
    (tmp_path / "a.svs").write_bytes(CONTENT)
    with serving(tmp_path) as server:
        server.file = locate(f"{server.url}/a.svs")
        yield server


def assert_is_read(file):
    assert file.stat().st_size == len(CONTENT)
    assert list(file.read_spans([(5, 900)])) == [CONTENT[5:900]]


def test_a_redirects_signature_stays_as_it_is(server):
    server.signature = "sig=a%2Fb%3A%7E"
    moved = 302, {"Location": f"/a.svs?{server.signature}", "Content-Length": 0}
    server.answer = lambda request: moved if request.path == "/a.svs" else None
    assert_is_read(server.file)


@pytest.mark.parametrize("answer", [(404, {}), (200, {}), (200, {"Content-Length": 0}), (501, {})])
def test_get_stands_in_for_a_head_that_tells_nothing(server, answer):
    server.answer = lambda request: answer if request.command == "HEAD" else None
    assert_is_read(server.file)
    assert sum(server.sent) < len(CONTENT) / 3


def test_an_empty_file_and_an_absent_one_are_told_apart(server, tmp_path):
    (tmp_path / "a.svs").write_bytes(b"")
    server.answer = lambda request: (
        (416, {"Content-Length": 0}) if request.headers["Range"] else None
    )
    assert server.file.stat().st_size == 0
    server.answer = lambda request: None
    with pytest.raises(FileNotFoundError):
        (server.file.parent / "b.svs").stat()


def test_every_request_asks_for_the_bytes_as_they_are(server):
    asked = set()
    server.answer = lambda request: asked.add(request.headers["Accept-Encoding"])
    assert_is_read(server.file)
    assert asked == {"identity"}


@pytest.mark.parametrize("as_date", [False, True])
def test_a_busy_server_is_left_alone_as_long_as_it_asks(server, as_date):
    until = int(time.time()) + 1 + as_date
    after = formatdate(until, usegmt=True) if as_date else 1
    busy = 429, {"Retry-After": after, "Content-Length": 0}
    answers = iter([busy])
    server.answer = lambda request: next(answers, None if time.time() >= until else busy)
    assert list(server.file.read_spans([(5, 900)])) == [CONTENT[5:900]]


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_swapped_file_of_the_same_size_is_noticed_without_a_tag(server, tmp_path, has_ranges):
    server.has_ranges, server.has_tags = has_ranges, False
    before = server.file.stat()
    assert server.file.stat() == before
    at = 500_000 if has_ranges else 1000
    (tmp_path / "a.svs").write_bytes(CONTENT[:at] + bytes(100_000) + CONTENT[at + 100_000 :])
    after = server.file.stat()
    assert after.st_size == before.st_size and after.version != before.version
