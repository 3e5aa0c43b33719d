"""Unpack one compressed stream within a budget, and say where it ended."""

import bz2
import lzma
import mmap
import tempfile
import zlib
from collections.abc import Iterator
from typing import Any

from orchestrator.artifacts.formats.reading import Budget, Data, FormatError

_IN_MEMORY_BYTES = 32 << 20
_OUTPUT_STEP_BYTES = 1 << 20
_INPUT_STEP_BYTES = 1 << 15
# zstandard's stream object takes no output limit. At its best ratio this much input unpacks to 32 MiB.
_ZSTD_INPUT_STEP_BYTES = 1 << 10
_WINDOW_BYTES = 1 << 27


def unpack(method: str, data: Data, start: int, end: int, budget: Budget) -> tuple[Data, int]:
    """The content of the stream at `start`, and the offset after it. Large content is kept in a temporary file.

    `method` is deflate, zlib, gzip, bzip2, xz or zstd.
    """
    position = start

    def chunks() -> Iterator[bytes]:
        nonlocal position
        stream, errors = _open(method)
        step = _ZSTD_INPUT_STEP_BYTES if method == "zstd" else _INPUT_STEP_BYTES
        while not stream.eof:
            packed = data[position : min(position + step, end)]
            if not packed:
                raise FormatError(f"has a {method} stream that is cut short")
            position += len(packed)
            budget.spend_bytes(packed=len(packed), unpacked=0)
            try:
                for chunk in _feed(method, stream, packed):
                    budget.spend_bytes(packed=0, unpacked=len(chunk))
                    yield chunk
            except errors as error:
                raise FormatError(f"has a damaged {method} stream ({error})") from None
        position -= len(stream.unused_data)

    content = gather(chunks())
    return content, position


def unpack_exactly(method: str, data: Data, start: int, end: int, size_bytes: int, budget: Budget) -> Data:
    """The content of a stream that must fill its span, so that no byte hides behind it. Also reads `lz4` blocks."""
    content, stop = (
        (_lz4(data[start:end], size_bytes, budget), end)
        if method == "lz4"
        else unpack(method, data, start, end, budget)
    )
    if stop != end or len(content) != size_bytes:
        raise FormatError(f"has a {method} stream of another size than its header says")
    return content


def gather(chunks: Iterator[bytes]) -> Data:
    held, size_bytes = [], 0
    for chunk in chunks:
        held.append(chunk)
        size_bytes += len(chunk)
        if size_bytes > _IN_MEMORY_BYTES:
            with tempfile.TemporaryFile() as file:
                file.writelines(held)
                held.clear()
                file.writelines(chunks)
                file.flush()
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return b"".join(held)


def _open(method: str) -> tuple[Any, type[Exception]]:
    if method == "zstd":
        import zstandard

        return zstandard.ZstdDecompressor(max_window_size=_WINDOW_BYTES).decompressobj(), zstandard.ZstdError
    if method == "xz":
        return lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=_WINDOW_BYTES), lzma.LZMAError
    if method == "bzip2":
        return bz2.BZ2Decompressor(), OSError
    return zlib.decompressobj({"deflate": -15, "zlib": 15, "gzip": 31}[method]), zlib.error


def _feed(method: str, stream: Any, packed: bytes) -> Iterator[bytes]:
    if method in ("xz", "bzip2"):
        yield stream.decompress(packed, _OUTPUT_STEP_BYTES)
        while not stream.eof and not stream.needs_input:
            yield stream.decompress(b"", _OUTPUT_STEP_BYTES)
    else:
        yield stream.decompress(packed)


def _lz4(packed: bytes, size_bytes: int, budget: Budget) -> bytes:
    import lz4.block  # type: ignore[import-untyped]

    budget.spend_bytes(packed=len(packed), unpacked=size_bytes)
    try:
        return bytes(lz4.block.decompress(packed, uncompressed_size=size_bytes))
    except (lz4.block.LZ4BlockError, OverflowError, ValueError) as error:
        raise FormatError(f"has a damaged lz4 stream ({error})") from None
