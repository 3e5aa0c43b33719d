"""A changed instruction, constant or resource never gets `same-kernels`, and no damage stops a reader.

Where the bytes are is taken from pyelftools, not from the readers under test. Each change is made beside a
reordering and a renaming, which could give it cover.
"""

import io
import re
import struct

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.artifacts.demangle import demangle
from orchestrator.artifacts.kernels.names import plain_name
from tests.artifacts.pairs import CUDA_PARTS, HIP_PARTS, compare, flipped, has_same_kernels
from tests.artifacts.test_kernels import RELOCATABLE, image

IMAGES = {
    "sm_80": (CUDA_PARTS, "sm_80"),
    "sm_120": (CUDA_PARTS, "sm_120"),
    "relocatable": (RELOCATABLE, "sm_80"),
    "gfx90a": (HIP_PARTS, "gfx90a"),
    "gfx1100": (HIP_PARTS, "gfx1100"),
    "ptx": (CUDA_PARTS, "compute_80"),
}
# Registers, stack and thread bound in .nv.info, and the same among AMD's metadata.
CUDA_FIGURES = re.compile(rb"\x04[\x2f\x12]\x08\0..\0\0(....)|\x04\x05\x0c\0(.{12})", re.DOTALL)
AMD_FIGURES = re.compile(
    rb"\.(?:[sv]gpr_count|vgpr_spill_count|\w+_segment_fixed_size)([\0-\x7f])|_workgroup_size\xcd(..)"
)


def pair(build, name):
    compiler, arch = IMAGES[name]
    commands = f"{compiler} parts.cu", f"cp parts.cu re2named.cu; {compiler} -DREORDER re2named.cu"
    old, new = (image(build(command), arch) for command in commands)
    assert has_same_kernels(compare(old, new))
    return old, new


def elf_spans(data):
    """Ranges of offsets, each with the kernel that they belong to, if that is known."""
    binary = ELFFile(io.BytesIO(data))
    is_cubin = binary["e_machine"] == "EM_CUDA"
    symbols = list(binary.get_section_by_name(".symtab").iter_symbols())
    for symbol in symbols:
        if not symbol["st_size"] or not isinstance(symbol["st_shndx"], int):
            continue
        section = binary.get_section(symbol["st_shndx"])
        start = section["sh_offset"] + symbol["st_value"] - section["sh_addr"]
        content = data[start : start + symbol["st_size"]]
        if symbol.name.endswith(".kd"):
            yield from ((range(start + at, start + end), symbol.name[:-3]) for at, end in ((0, 16), (24, 64)))
        elif section.name.startswith(".text"):
            yield range(start, start + len(content)), symbol.name if is_kernel(symbol) else None
        elif section.name in (".nv.global.init", ".nv.constant3", ".rodata", ".data") and not content.endswith(
            b".cu\0"
        ):
            yield range(start, start + len(content)), None
    for number, section in enumerate(binary.iter_sections()):
        start = section["sh_offset"]
        if section.name.startswith(".nv.constant2."):
            yield range(start, start + section["sh_size"]), section.name.split(".")[3]
        elif section.name.startswith(".nv.shared._"):
            size_at = binary["e_shoff"] + 64 * number + 32
            yield range(size_at, size_at + 2), section.name.split(".")[3]
        elif section.name.startswith(".nv.info" if is_cubin else ".note"):
            for match in (CUDA_FIGURES if is_cubin else AMD_FIGURES).finditer(section.data()):
                if match[1] and is_cubin and not is_kernel(symbols[struct.unpack_from("<I", match[0], 4)[0]]):
                    continue
                yield range(start + match.start(match.lastindex), start + match.end(match.lastindex)), None


def is_kernel(symbol):
    return symbol["st_info"]["type"] == "STT_FUNC" and "helper" not in symbol.name and "__cuda" not in symbol.name


def ptx_spans(data):
    for line in re.finditer(rb"^(?:[a-z@]|\.maxntid|\.shared|\.const|\.global .* table)[^\n]*", data, re.MULTILINE):
        if b"_GLOBAL__N_" not in line[0]:
            digits = [line.start() + digit.start() for digit in re.finditer(rb"(?<!BB)(?<!depot)[0-9]", line[0])]
            yield from [(digits, None)] * bool(digits)


@pytest.mark.parametrize("name", IMAGES)
def test_a_changed_instruction_constant_or_resource_never_has_the_same_kernels(build, name):
    old, new = pair(build, name)
    spans = list((ptx_spans if name == "ptx" else elf_spans)(new))
    assert len(spans) > 30

    @settings(max_examples=60)
    @given(st.sampled_from(spans), st.integers(0, 1 << 16), st.integers(1, 1 if name == "ptx" else 127))
    def check(span, index, bits):
        offsets, kernel = span
        result = compare(old, flipped(new, offsets[index % len(offsets)], bits))
        assert not has_same_kernels(result)
        if kernel and not result.has_unread_code:
            assert demangle(plain_name(kernel.encode())) in {change.name for change in result.kernels}

    check()


@pytest.mark.parametrize("name", IMAGES)
def test_a_damaged_image_still_gets_a_verdict(build, name):
    old, new = pair(build, name)

    @settings(max_examples=25)
    @given(st.lists(st.tuples(st.integers(0, len(new) - 1), st.binary(min_size=1, max_size=8)), min_size=1, max_size=9))
    def check(damages):
        damaged = new
        for offset, junk in damages:
            damaged = damaged[:offset] + junk + damaged[offset + len(junk) :]
        assert compare(old, damaged).verdict == "different"

    check()
