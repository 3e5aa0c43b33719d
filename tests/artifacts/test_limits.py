import bz2
import gzip
import lzma
import struct
import tracemalloc
import zlib

import pytest
import zstandard

from orchestrator.artifacts.demangle import demangle
from orchestrator.artifacts.formats import reading
from orchestrator.artifacts.inspection import inspect_file
from orchestrator.artifacts.kernels import pieces
from orchestrator.errors import UsageError
from tests.artifacts.pairs import EARLY, LATE, compare, outcome, tarred, zipped

ZEROS = bytes(8 << 20)


def assert_refused(old, new, words):
    result = compare(old, new)
    assert outcome(result) == ("different", {"unexplained"})
    assert words in result.causes[0].detail
    assert result.same_host_code is None


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zstandard.compress])
def test_a_bomb_gets_the_verdict_of_its_hash(monkeypatch, pack):
    monkeypatch.setattr(reading, "FREE_UNPACKED_BYTES", 1 << 20)
    assert_refused(pack(ZEROS), pack(b""), "unpacks to more than the limit")


def test_a_large_bomb_is_refused_early_and_in_little_memory():
    packer = zlib.compressobj(wbits=31)
    head = packer.compress(ZEROS) + packer.flush(zlib.Z_FULL_FLUSH)
    bomb = head + (packer.compress(ZEROS) + packer.flush(zlib.Z_FULL_FLUSH)) * 1000
    tracemalloc.start()
    try:
        assert_refused(bomb, gzip.compress(b""), "128 MiB plus 100 times its size")
        assert tracemalloc.get_traced_memory()[1] < 200 << 20
    finally:
        tracemalloc.stop()


def test_content_too_large_for_memory_is_compared_all_the_same():
    old, new = (gzip.compress(ZEROS * 5, 1, mtime=time) for time in (1, 2))
    assert outcome(compare(old, new)) == ("stamps-only", {"archive-mtime"})


def test_nesting_is_followed_to_the_limit_and_no_further(tmp_path):
    old, new = b"old", b"new"
    for _ in range(reading.MAX_DEPTH):
        old, new = zipped({"a": old}), zipped({"a": new})
    assert outcome(compare(old, new)) == ("different", {"content"})
    assert_refused(zipped({"a": old}), zipped({"a": new}), "nested deeper than the limit of 8")
    (tmp_path / "deep.zip").write_bytes(zipped({"a": old}))
    with pytest.raises(UsageError, match=r"deep\.zip: it is nested deeper"):
        inspect_file(tmp_path / "deep.zip")


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_too_many_members_are_refused(monkeypatch, pack):
    monkeypatch.setattr(reading, "MAX_MEMBERS", 10)
    assert_refused(pack({str(n): b"" for n in range(11)}), pack({"a": b""}), "limit of 10 members")


def test_too_many_device_images_are_refused():
    empty = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 0)
    assert_refused(empty * 50_001, empty, "limit of 50,000 device images")


def test_zip_members_that_share_their_bytes_are_refused():
    one = zipped({"a": b"1"})
    start, end = one.index(b"PK\1\2"), one.index(b"PK\5\6")
    two = one[:end] + one[start:end] + struct.pack("<4sIHHIIH", b"PK\5\6", 0, 2, 2, 2 * (end - start), start, 0)
    assert_refused(one, two, "members that overlap")


@pytest.mark.parametrize("size", [5, 63, 5000])
def test_a_truncated_library_gets_the_verdict_of_its_hash(build, size):
    assert_refused(build(EARLY).read_bytes(), build(LATE).read_bytes()[:size], "one side")


def test_a_name_that_would_demangle_to_gigabytes_stays_mangled():
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    bomb = "_Z1f1AIiiE" + "".join(f"S_IS{digit}_S{digit}_E" for digit in digits)
    assert demangle(bomb.encode()) == bomb
    assert demangle(b"_Z1f1AIiiES_IS0_S0_E") == "f(A<int, int>, A<A<int, int>, A<int, int> >)"


def test_an_empty_section_may_state_any_offset(build):
    data = bytearray(build(LATE).read_bytes())
    (table,), (count,) = struct.unpack_from("<Q", data, 0x28), struct.unpack_from("<H", data, 0x3C)
    (bss,) = (row for row in range(table, table + 64 * count, 64) if data[row + 4] == 8)
    struct.pack_into("<Q", data, bss + 24, 2**64 - 1)
    assert outcome(compare(build(EARLY).read_bytes(), bytes(data))) == ("different", {"timestamp", "unexplained"})


def test_a_section_that_links_to_none_is_damage(build):
    old, new = (bytearray(build(command).read_bytes()) for command in (EARLY, LATE))
    for data in (old, new):
        struct.pack_into("<I", data, len(data) - 2 * 64 + 40, 999)
    assert_refused(bytes(old), bytes(new), "damaged section table")


def test_kernels_that_use_too_many_references_are_refused(monkeypatch):
    monkeypatch.setattr(pieces, "MAX_LINKS", 1000)
    chain = b"".join(b".func f%d()\n{\ncall f%d;\n}\n" % (number, number + 1) for number in range(100))
    old, new = (b".version 9.0\n.target sm_80\n%b.entry k()\n{\n%b;\n}\n" % (chain, end) for end in (b"ret", b"trap"))
    assert_refused(old, new, "limit of 1,000 references")
    assert compare(old, new).has_unread_code
