"""A changed byte that matters never gets `stamps-only`, even beside real stamps that could give it cover.

Where the bytes are is taken from pyelftools, not from the reader under test.
"""

import gzip
import io
import re

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.artifacts.pairs import (
    ARM,
    CLANG,
    CUDA_LIBRARY,
    EARLY,
    ELSEWHERE,
    GCC,
    GCC_OBJECT,
    HIP,
    LATE,
    compare,
    flipped,
    tarred,
    wheel,
    zipped,
)

PAIRS = {
    "date": (EARLY, LATE, "here"),
    "moved addresses": (f'{GCC} -DASSERT -O0 -s "$PWD/host.cpp"', None, ELSEWHERE),
    "moved strings": (f'{CLANG} -DASSERT -g "$PWD/host.cpp"', None, ELSEWHERE),
    "object": (f'{GCC_OBJECT} -DASSERT "$PWD/host.cpp"', None, ELSEWHERE),
    "aarch64": (ARM, None, ELSEWHERE),
    "cuda": (CUDA_LIBRARY, None, "somewhere/else"),
    "hip": (HIP, None, ELSEWHERE),
}
# A changed byte inside a stamp can make another stamp.
STAMPS = re.compile(rb"built [^\0]+|/[^\0]*/(?=host\.cpp|kernels\.cu|bare\.c)|(?<=_)[0-9a-f]{8,16}(?![a-z])")


def stamped_pair(build, name):
    old, new, folder = PAIRS[name]
    old, new = build(old).read_bytes(), (build(new) if new else build(old, folder=folder)).read_bytes()
    assert compare(old, new).verdict == "stamps-only"
    return old, new


def loaded_offsets(data, base=0):
    """The offsets of all code and data, with that of device images in place of the sections that hold them."""
    for section in ELFFile(io.BytesIO(data)).iter_sections():
        start, content = section["sh_offset"], section.data()
        is_loaded = section["sh_flags"] & 2 and section["sh_type"] != "SHT_NOBITS"
        if section.name in (".nv_fatbin", ".hip_fatbin"):
            for image in re.finditer(b"\x7fELF", content):
                yield from loaded_offsets(content[image.start() :], base + start + image.start())
        elif is_loaded and section.name != ".note.gnu.build-id":
            stamps = {offset for match in STAMPS.finditer(content) for offset in range(*match.span())}
            yield [base + start + offset for offset in range(len(content)) if offset not in stamps]


@pytest.mark.parametrize("name", PAIRS)
def test_a_changed_byte_of_code_or_data_is_never_a_stamp(build, name):
    old, new = stamped_pair(build, name)
    sections = [offsets for offsets in loaded_offsets(new) if offsets]

    @settings(max_examples=120)
    @given(st.sampled_from(range(len(sections))), st.integers(0, 1 << 16), st.integers(1, 255))
    def check(section, index, bits):
        offsets = sections[section]
        assert compare(old, flipped(new, offsets[index % len(offsets)], bits)).verdict == "different"

    check()


def test_a_changed_byte_in_a_header_or_gap_is_never_a_stamp(build):
    old, new = stamped_pair(build, "date")
    binary = ELFFile(io.BytesIO(new))
    sections = [section for section in binary.iter_sections() if section["sh_flags"] & 2]
    offsets = list(range(sections[0]["sh_offset"]))
    offsets += [section["sh_offset"] - 1 for section in sections if section.name in (".init", ".rodata")]
    offsets += range(binary["e_shoff"], binary["e_shoff"] + 64 * (len(sections) + 1), 7)
    assert [offset for offset in offsets if compare(old, flipped(new, offset)).verdict != "different"] == []


@settings(max_examples=300)
@given(st.sampled_from([zipped, wheel, tarred]), st.binary(min_size=1, max_size=600), st.data())
def test_a_changed_byte_of_a_member_is_never_a_stamp(pack, content, data):
    changed = flipped(content, data.draw(st.integers(0, len(content) - 1)), data.draw(st.integers(1, 255)))
    old, new = (gzip.compress(pack({"a": side}), mtime=time) for time, side in enumerate((content, changed)))
    assert compare(old, new).verdict == "different"


@pytest.mark.parametrize("name", [*PAIRS, "wheel", "tar"])
def test_a_damaged_file_still_gets_a_verdict(build, name):
    files = {"a.py": b"print(1)\n" * 9, "b" * 120: b""}
    old, new = stamped_pair(build, name) if name in PAIRS else [{"wheel": wheel, "tar": tarred}[name](files)] * 2

    @settings(max_examples=50)
    @given(st.lists(st.tuples(st.integers(0, len(new) - 1), st.binary(max_size=8)), min_size=1, max_size=4))
    def check(damages):
        damaged = new
        for offset, junk in damages:
            damaged = damaged[:offset] + junk + damaged[offset + len(junk) :] if junk else damaged[:offset]
        result = compare(old, damaged)
        assert (result.verdict == "identical") == (old == damaged) == (not result.causes)

    check()
