"""Account for the frame of an ELF file: its headers, the gaps between sections, and whatever trails the last."""

from orchestrator.artifacts.explain.findings import PairFindings, listed
from orchestrator.artifacts.explain.sides import ElfSide, Pair
from orchestrator.artifacts.explain.stamps import mask_name
from orchestrator.artifacts.formats import elf
from orchestrator.artifacts.formats.device import is_image_section
from orchestrator.artifacts.formats.elf import Section, Segment
from orchestrator.artifacts.formats.reading import common_length, outside, text

_ESSENTIAL = ("code", "data", "other", "linking", "relocations", "group", "build-id")
_FIX_LTO = "Pass -frandom-seed with another value for each object: gcc -flto puts a random number in section names."
_PT_GNU_RELRO = 0x6474E552
_ARRAY_TYPES = (14, 15, 16)
_PAGE_BYTES = 4096
_TRAP = b"\xcc"


def explain_layout(pair: Pair, findings: PairFindings) -> None:
    old, new = pair.old.elf, pair.new.elf
    if _header(pair.old) != _header(pair.new) or not pair.maps(old.entry, new.entry):
        findings.add("unexplained", "ELF header", "differs in its type, ABI, flags or entry point")
    if sections := pair.one_sided("other", "linking", "relocations", "group"):
        fix = _FIX_LTO if sections[0].name.startswith(b".gnu.lto_") else None
        names = ".gnu.lto_*" if fix else listed([text(section.name) for section in sections])
        findings.add("unexplained", names, "only one side has such a section", fix)
    orders = [list(side.with_role("code", "data")) for side in (pair.old, pair.new)]
    if orders[0] != orders[1]:
        findings.add("unexplained", "section table", "the sections are in another order")
    for key, before, after in pair.sections(*_ESSENTIAL):
        if _description(pair, pair.old, before) != _description(pair, pair.new, after):
            findings.add("unexplained", text(before.name), "has another type, flags, alignment or link")
        elif pair.old.roles[before.number] == "other" and not pair.same_bytes(key) and not is_image_section(before):
            size = min(before.stored_size, after.stored_size)
            offset = common_length(old.data, before.offset, new.data, after.offset, size)
            findings.add("unexplained", text(before.name), f"differs at offset {offset:#x}")
    for _, before, after in pair.sections("debug", "ident", "symbols"):
        if _plain_description(pair.old, before) != _plain_description(pair.new, after):
            findings.add("unexplained", text(before.name), "has another type or address")
    segments = list(zip(old.segments, new.segments, strict=False))
    if len(old.segments) != len(new.segments) or not all(_same_segment(pair, *both) for both in segments):
        findings.add("unexplained", "segment table", "the file is loaded differently")
    old_strays, new_strays = _strays(pair.old), _strays(pair.new)
    if [stray for _, stray in old_strays] != [stray for _, stray in new_strays]:
        offset = min(set(old_strays) ^ set(new_strays))[0]
        findings.add("unexplained", "outside any section", f"differs at or after file offset {offset:#x}")


def _header(side: ElfSide) -> object:
    binary = side.elf
    return binary.identity, binary.type, binary.machine, binary.version, binary.flags, binary.header_rest


def _description(pair: Pair, side: ElfSide, section: Section) -> object:
    if section.number == 0:
        # Its size and link hold counts that are too large for the header, and are otherwise zero.
        counts = section.size in (0, len(side.keys)), section.link in (0, side.elf.names_section)
        return section._replace(size=0, link=0), counts
    info: object = section.info
    if section.type == elf.SHT_GROUP:
        words = [word for (word,) in side.elf.rows(section, "I")]
        signature = side.elf.symbols(side.elf.section(section.link))[section.info : section.info + 1]
        info = (words[:1], list(map(side.key, words[1:])), [mask_name(symbol.name) for symbol in signature])
    elif section.flags & elf.SHF_INFO_LINK or section.type in (elf.SHT_REL, elf.SHT_RELA):
        info = side.key(section.info)
    entry_size = section.entry_size
    if pair.is_restripped and not side.elf.is_relocatable:
        # strip rewrites these for sections that gold or lld made. The loader reads neither.
        info = None if section.type in (elf.SHT_REL, elf.SHT_RELA) else info
        entry_size = 0 if section.type in _ARRAY_TYPES else entry_size
    if side.elf.is_relocatable or not section.is_loaded:
        place: object = section.stated_address
    else:
        place = _is_in_place(side, section) if pair.has_moved or pair.is_restripped else section.offset
    flags = section.flags & ~elf.SHF_INFO_LINK if pair.is_restripped else section.flags
    is_in_file = section.offset <= len(side.data) + section.align + _PAGE_BYTES
    return section.type, flags, section.align, entry_size, side.key(section.link), info, place, is_in_file


def _plain_description(side: ElfSide, section: Section) -> object:
    return section.type, section.stated_address, side.roles[section.number]


def _is_in_place(side: ElfSide, section: Section) -> bool:
    """Whether the loader puts at a section's address the bytes that were compared."""
    loads = [segment for segment in side.elf.segments if segment.type == elf.PT_LOAD]
    if not section.stored_size:
        ends = (segment.address + segment.memory_size for segment in loads)
        return not side.takes_addresses(section) or section.address + section.size <= max(ends, default=0)
    return any(
        section.offset - segment.offset == section.address - segment.address
        and 0 <= section.offset - segment.offset <= segment.file_size - section.size
        for segment in loads
    )


def _same_segment(pair: Pair, old: Segment, new: Segment) -> bool:
    if old == new:
        return True
    if (old.type, old.flags, old.align) != (new.type, new.flags, new.align):
        return False
    if old.physical_address - old.address != new.physical_address - new.address:
        return False
    if pair.old.elf.is_relocatable:
        # A cubin's segments have no addresses, and say only which sections belong together.
        is_same_memory = old.memory_size - old.file_size == new.memory_size - new.file_size
        is_close = abs(old.memory_size - old.file_size - new.memory_size + new.file_size) < 16 and pair.has_moved
        return (
            old.address == new.address and (is_same_memory or is_close) and _span(pair.old, old) == _span(pair.new, new)
        )
    if not pair.has_moved or _span(pair.old, old) != _span(pair.new, new):
        return False
    old_end, new_end = old.address + old.memory_size, new.address + new.memory_size
    is_same_end = pair.maps(old_end, new_end) or (
        old.type == _PT_GNU_RELRO and old_end % _PAGE_BYTES == new_end % _PAGE_BYTES
    )
    return pair.maps(old.address, new.address) and is_same_end


def _span(side: ElfSide, segment: Segment) -> object:
    """The sections that a segment holds in the file and in memory, and whether its edges are theirs."""
    start, end = segment.offset, segment.offset + segment.file_size
    top = segment.address + segment.memory_size
    stored, loaded = [], []
    for key, section in side.sections.items():
        if section.stored_size and section.offset < end and start < section.offset + section.size:
            stored.append(key)
        if (
            section.size
            and section.is_loaded
            and section.address < top
            and segment.address < section.address + section.size
        ):
            loaded.append(key)
    starts = {0, *(span[0] for span in side.elf.table_spans), *(section.offset for section in side.elf.sections)}
    ends = {
        *(span[1] for span in side.elf.table_spans),
        *(item.offset + item.stored_size for item in side.elf.sections),
    }
    is_full = segment.file_size == segment.memory_size
    return stored, loaded, start in starts, is_full or end in ends or end in starts or not segment.file_size


def _strays(side: ElfSide) -> list[tuple[int, bytes]]:
    """Bytes that belong to nothing, apart from the padding that linkers put between sections."""
    sections = side.elf.sections
    spans = [(section.offset, section.offset + section.size) for section in sections if section.stored_size]
    spans += side.elf.table_spans
    code_ends = {section.offset + section.size for section in sections if section.is_code}
    end = max(end for _, end in spans)
    strays = [
        (offset, stray)
        for offset, gap in outside(side.data, spans, 0, end)
        if (stray := (gap.lstrip(_TRAP) if offset in code_ends else gap).strip(b"\0"))
    ]
    return [*strays, (end, side.data[end:])]
