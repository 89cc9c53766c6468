"""Output that may lose its reader, as it does before ``head``."""

import io
from typing import Any, TextIO


class _Pipe(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def outliving_its_reader(stream: TextIO) -> TextIO:
    """A standard stream that drops what nobody reads any more.

    So a command finishes its work and keeps its exit status, even if it prints as it goes.
    """
    if stream is None or stream.isatty():
        return stream
    pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=True)
