"""Code and data: prove them the same but for stamps and moved addresses, or name what changed."""

from orchestrator.artifacts.demangle import demangle
from orchestrator.artifacts.explain.alignment import Alignment, strings_of
from orchestrator.artifacts.explain.findings import PairFindings, listed, quoted
from orchestrator.artifacts.explain.operands import SameTarget, first_change
from orchestrator.artifacts.explain.sides import ElfSide, Key, Pair
from orchestrator.artifacts.explain.stamps import MAX_STRING_BYTES, likely_fix, mask_name, pair_strings, stamps_between
from orchestrator.artifacts.formats import elf
from orchestrator.artifacts.formats.elf import Relocation, Section, Symbol
from orchestrator.artifacts.formats.reading import text
from orchestrator.artifacts.verdicts import Change

_DERIVED = (b".plt", b".got", b".eh_frame", b".gcc_except_table", b".sframe", b".nvFatBinSegment", b".relro_padding")
_MAX_RECHECKED_STRINGS = 100
_X86_64_PC_RELATIVE = (2, 4)
_Row = tuple[Relocation, Symbol | None]


def explain_contents(pair: Pair, alignments: dict[Key, Alignment], findings: PairFindings) -> None:
    """`alignments` has one for each data section whose bytes differ."""
    code = {key: at for key, old, new in pair.sections("code") if (at := _code_change(pair, key, old, new)) is not None}
    data = {key: at for key, alignment in alignments.items() if (at := _data_change(pair, alignment)) is not None}
    relocated = _relocation_changes(pair) if pair.old.elf.is_relocatable or not (code or data) else []
    for role, cause, noun, changed in (
        ("code", "host-code", "function", code),
        ("data", "host-data", "variable", data),
    ):
        one_sided = pair.one_sided(role)
        targets = [(section, at) for section, at in relocated if section.is_code == (role == "code")]
        if not (changed or one_sided or targets):
            continue
        if changes := _changed_symbols(pair, in_code=role == "code"):
            where = ".text" if role == "code" else listed(sorted({_family(section) for _, section in changes}))
            findings.add_changes(cause, where, noun, [change for change, _ in changes])
        named = {_family(section) for _, section in changes}
        may_have_moved = pair.has_moved or pair.is_renamed or findings.has("host-code")
        for key, offset in changed.items():
            is_named = _family(pair.old.sections[key]) in named
            _report_section(pair, key, offset, findings, is_named=is_named, may_have_moved=may_have_moved)
        unnamed = [section for section in one_sided if _family(section) not in named]
        if filled := [text(section.name) for section in unnamed if section.size and not is_derived(section)]:
            findings.add(cause, listed(filled), "only one side has such a section")
        elif unnamed:
            findings.add("unexplained", text(unnamed[0].name), "only one side has such a section")
        has_cause = findings.has("host-code", "host-data")
        for section, offset in targets:
            if _family(section) not in named:
                follows = is_derived(section) or has_cause
                detail = f"the reference at offset {offset:#x} has another target"
                findings.add("unexplained" if follows else cause, text(section.name), detail)


def is_derived(section: Section) -> bool:
    """Made from the code by the compiler or linker: a difference here is a consequence, never a cause."""
    return section.name.startswith(_DERIVED)


def _family(section: Section) -> str:
    """`.text` for `.text.f`, so that a section for each symbol reads like one for all."""
    return text(b".".join(section.name.split(b".")[:2]) if not section.name.startswith(b".nv") else section.name)


def _code_change(pair: Pair, key: Key, old: Section, new: Section) -> int | None:
    if pair.same_bytes(key):
        return None
    size = min(old.stored_size, new.stored_size)
    offset = first_change(pair, old, old.offset, new, new.offset, size, pair.maps)
    return size if offset is None and (old.size, old.stored_size) != (new.size, new.stored_size) else offset


def _data_change(pair: Pair, alignment: Alignment) -> int | None:
    for offset, operands in alignment.operands:
        if not any(pair.maps(operand.old_target, operand.new_target) for operand in operands):
            return offset
    return alignment.stopped_at


def _relocation_changes(pair: Pair) -> list[tuple[Section, int]]:
    """For each table of relocations that differs, the first place that it treats differently."""
    changes = []
    for _, old, new in pair.sections("relocations"):
        if not pair.has_moved and pair.same_relocations(old):
            continue
        old_rows, new_rows = (_in_order(pair, side, table) for side, table in ((pair.old, old), (pair.new, new)))
        for before, after in zip(old_rows, new_rows, strict=False):
            if not pair.maps(before[0].address, after[0].address) or not _same_target(pair, before, after, pair.maps):
                changes.append(_place(pair.old, before[0].address, old))
                break
        else:
            if len(old_rows) != len(new_rows):
                side, rows = (pair.old, old_rows) if len(old_rows) > len(new_rows) else (pair.new, new_rows)
                changes.append(_place(side, rows[min(len(old_rows), len(new_rows))][0].address, old))
    return changes


def _in_order(pair: Pair, side: ElfSide, table: Section) -> list[_Row]:
    rows = side.elf.relocations_with_symbols(table)
    return sorted(rows, key=lambda row: side.slots.get(row[0].address, b"")) if pair.is_renamed else rows


def _place(side: ElfSide, address: int, table: Section) -> tuple[Section, int]:
    section = side.section_at(address)
    return (section, address - section.address) if section else (table, 0)


def _same_target(pair: Pair, old_row: _Row, new_row: _Row, same: SameTarget) -> bool:
    (old, old_symbol), (new, new_symbol) = old_row, new_row
    if old.type != new.type or (old_symbol is None) != (new_symbol is None):
        return False
    if old_symbol is None or new_symbol is None:
        if pair.old.elf.is_relocatable or not pair.old.section_at(old.addend):
            return old.addend == new.addend
        return same(old.addend, new.addend, 0)
    if old_symbol.binding or new_symbol.binding or old_symbol.section <= 0 or pair.old.elf.machine == elf.EM_CUDA:
        is_same_name = old_symbol.name == new_symbol.name or mask_name(old_symbol.name) == mask_name(new_symbol.name)
        is_same_place = old_symbol.name or same(old_symbol.address, new_symbol.address, 0)
        return bool(is_same_name and is_same_place) and old.addend == new.addend
    if (old_symbol.type == elf.STT_IFUNC) != (new_symbol.type == elf.STT_IFUNC):
        return False
    if old_symbol.type != elf.STT_SECTION and old.addend == new.addend:
        return same(old_symbol.address, new_symbol.address, 0)
    # An addend counts from the end of the instruction, which is up to 8 bytes past the operand's start.
    old_target, new_target = old_symbol.address + old.addend, new_symbol.address + new.addend
    is_in_code = (section := pair.old.section_at(old.address)) and section.is_code
    return (
        same(old_target + 4, new_target + 4, 4)
        if is_in_code and old.type in _X86_64_PC_RELATIVE
        else same(old_target, new_target, 0)
    )


def _changed_symbols(pair: Pair, *, in_code: bool) -> list[tuple[Change, Section]]:
    old_symbols, new_symbols = pair.old.named, pair.new.named
    if bool(pair.old.elf.first(elf.SHT_SYMTAB)) != bool(pair.new.elf.first(elf.SHT_SYMTAB)):
        old_symbols = {key: symbol for key, symbol in old_symbols.items() if key in new_symbols}
        new_symbols = {key: new_symbols[key] for key in old_symbols}
    changes = []
    for key in old_symbols | new_symbols:
        old, new = old_symbols.get(key), new_symbols.get(key)
        side, symbol = (pair.new, new_symbols[key]) if new else (pair.old, old_symbols[key])
        section = side.elf.sections[symbol.section]
        if section.is_code != in_code or _holds_device_code(side, section, symbol) or is_derived(section):
            continue
        if not (old and new and _is_same_symbol(pair, old, new)):
            before, after = (side.size if side else None for side in (old, new))
            changes.append((Change(name=demangle(symbol.name), old_size_bytes=before, new_size_bytes=after), section))
    return changes


def _holds_device_code(side: ElfSide, section: Section, symbol: Symbol) -> bool:
    return b"fatbin" in section.name or side.offset_of(section, symbol.address) in side.image_starts


def _is_same_symbol(pair: Pair, old: Symbol, new: Symbol) -> bool:
    old_section, new_section = pair.old.elf.sections[old.section], pair.new.elf.sections[new.section]
    if not (old_section.stored_size and new_section.stored_size):
        return old.size == new.size and old_section.type == new_section.type
    old_at, new_at = pair.old.offset_of(old_section, old.address), pair.new.offset_of(new_section, new.address)
    if (
        old.size == new.size
        and first_change(pair, old_section, old_at, new_section, new_at, old.size, pair.resembles) is None
    ):
        old_rows, new_rows = pair.old.relocations_in(old), pair.new.relocations_in(new)
        return len(old_rows) == len(new_rows) and all(
            _same_target(pair, before, after, pair.resembles) for before, after in zip(old_rows, new_rows, strict=True)
        )
    if old_section.is_code or max(old.size, new.size) > MAX_STRING_BYTES:
        return False
    before, after = pair.old.data[old_at : old_at + old.size], pair.new.data[new_at : new_at + new.size]
    return stamps_between(before.rstrip(b"\0"), after.rstrip(b"\0"), pair.origins) is not None


def _report_section(
    pair: Pair, key: Key, offset: int, findings: PairFindings, *, is_named: bool, may_have_moved: bool
) -> None:
    """Say what can be said of a difference in a section, beyond the symbols that were named in it."""
    old, new = pair.old.sections[key], pair.new.sections[key]
    where, detail = text(old.name), f"differs at offset {offset:#x}"
    if is_derived(old):
        findings.add("unexplained", where, detail)
        return
    strings = PairFindings()
    if not old.is_code and not old.flags & elf.SHF_WRITE:
        _report_strings(pair, old, new, strings, is_named=is_named)
        findings.absorb(strings)
    if is_named or strings.is_different:
        return
    size = min(old.stored_size, new.stored_size)
    cause = "host-code" if old.is_code else "host-data"
    if strings.causes and (pair.has_moved or old.size != new.size):
        findings.add("unexplained", where, f"{detail}, around a stamp that changed length")
    elif old.size != new.size:
        findings.add(cause, where, f"{old.size} -> {new.size} bytes, and {detail}")
    elif may_have_moved and first_change(pair, old, old.offset, new, new.offset, size, pair.resembles) is None:
        findings.add("unexplained", where, f"{detail}, in what looks like a moved address")
    else:
        findings.add(cause, where, f"{detail}, where no symbol gives a name")


def _report_strings(pair: Pair, old: Section, new: Section, findings: PairFindings, *, is_named: bool) -> None:
    old_strings, new_strings = strings_of(pair.old, old), strings_of(pair.new, new)
    if not old_strings or not new_strings:
        return
    _, only_old, only_new = pair_strings(findings, text(old.name), old_strings, new_strings, pair.origins)
    moved: set[bytes] = set()
    if len(only_old + only_new) <= _MAX_RECHECKED_STRINGS:
        # A string that follows other data without a zero between them is not seen as one.
        old_content, new_content = pair.old.elf.content(old), pair.new.elf.content(new)
        moved = {string for string in only_old if string + b"\0" in new_content}
        moved |= {string for string in only_new if string + b"\0" in old_content}
        if len(only_old) != len(only_new) or moved == {*only_old, *only_new}:
            only_old, only_new = ([string for string in side if string not in moved] for side in (only_old, only_new))
    if not (only_old or only_new) or (is_named and len(only_old + only_new) <= 2):
        return
    if len(only_old) == len(only_new) == 1:
        detail = f"a string changed, {quoted(only_old[0], only_new[0])}"
    else:
        gone, come = (listed([repr(text(each)) for each in side if each not in moved]) for side in (only_old, only_new))
        detail = f"strings changed; only old: {gone}; only new: {come}"
    fix = likely_fix(only_old[0], only_new[0]) if len(only_old) == len(only_new) else None
    findings.add("host-data", text(old.name), detail, fix)
