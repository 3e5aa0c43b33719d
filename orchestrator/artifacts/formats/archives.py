"""Know an archive by its first bytes, and open it."""

from collections.abc import Iterator

from orchestrator.artifacts.formats.ar import read_ar
from orchestrator.artifacts.formats.compression import gather, unpack
from orchestrator.artifacts.formats.members import Archive, Member
from orchestrator.artifacts.formats.reading import Budget, Data
from orchestrator.artifacts.formats.tar import read_tar
from orchestrator.artifacts.formats.zip import read_zip

_STREAMS = {"gzip": b"\x1f\x8b\x08", "bzip2": b"BZh", "xz": b"\xfd7zXZ\0", "zstd": b"\x28\xb5\x2f\xfd"}
_READERS = {"zip": read_zip, "tar": read_tar, "ar": read_ar}
_GZIP_HAS_EXTRA, _GZIP_HAS_NAME = 0x4, 0x8


def archive_format(data: Data) -> str | None:
    head = data[:8]
    if head == b"!<arch>\n":
        return "ar"
    if head.startswith((b"PK\3\4", b"PK\5\6")):
        return "zip"
    if data[257:263] in (b"ustar\0", b"ustar "):
        return "tar"
    return next((method for method, magic in _STREAMS.items() if head.startswith(magic)), None)


def open_archive(data: Data, format_name: str, budget: Budget) -> Archive:
    """Raises FormatError, as may each member's `read`."""
    return _READERS[format_name](data, budget) if format_name in _READERS else _read_stream(data, format_name, budget)


def _read_stream(data: Data, method: str, budget: Budget) -> Archive:
    magic = _STREAMS[method]
    content, end = unpack(method, data, 0, len(data), budget)

    def joined(part: Data) -> Iterator[bytes]:
        """Parallel compressors write several streams in a row."""
        nonlocal end
        while True:
            yield from (part[start : start + (1 << 20)] for start in range(0, len(part), 1 << 20))
            if data[end : end + len(magic)] != magic:
                return
            budget.spend_members(2)
            part, end = unpack(method, data, end, len(data), budget)

    if data[end : end + len(magic)] == magic:
        content = gather(joined(content))
    mtime = None
    metadata: dict[str, object] = {}
    if method == "gzip":
        mtime = data[4:8]
        has_name = data[3] & (_GZIP_HAS_EXTRA | _GZIP_HAS_NAME) == _GZIP_HAS_NAME
        metadata = {"stored name": data[10 : data.find(b"\0", 10)] if has_name else b"", "compression": data[8:10]}
    member = Member(name="", read=lambda: content, mtime=mtime, metadata=metadata)
    return Archive(format=method, members=[member], rest=[(end, data[end:])] if end < len(data) else [], is_stream=True)
