"""What a file says to the linker and the loader: libraries, run paths, exports and the tables behind them."""

import struct

from orchestrator.artifacts.demangle import demangle
from orchestrator.artifacts.explain.findings import PairFindings, listed
from orchestrator.artifacts.explain.sides import ElfSide, Key, Pair, numbered
from orchestrator.artifacts.explain.stamps import MAX_STRING_BYTES, mask_name, report_names
from orchestrator.artifacts.formats import elf
from orchestrator.artifacts.formats.elf import Section, Symbol
from orchestrator.artifacts.formats.reading import text
from orchestrator.artifacts.formats.versions import has_executable_stack, import_versions, needed_versions
from orchestrator.artifacts.verdicts import Cause

_FIX_RUNPATH = "If this is the build's folder, use $ORIGIN (CMAKE_BUILD_RPATH_USE_ORIGIN), or compare installed files."
_FIX_STACK = "Link with -Wl,-z,noexecstack, or give each assembly file a .note.GNU-stack section."
_DT_STRSZ = 10
# PLTGOT, HASH, STRTAB, SYMTAB, RELA, INIT, FINI, REL, JMPREL, the three arrays, RELR; VERSYM, VERDEF, VERNEED; GNU's.
_ADDRESS_TAGS = {3, 4, 5, 6, 7, 12, 13, 17, 23, 25, 26, 32, 36, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE}
_ADDRESS_TAGS.update(range(0x6FFFFE00, 0x6FFFFF00))


def explain_interface(pair: Pair, findings: PairFindings) -> None:
    old, new = pair.old.elf, pair.new.elf
    for cause, label, tag, fix in (
        ("needed", "NEEDED", elf.DT_NEEDED, None),
        ("needed", "SONAME", elf.DT_SONAME, None),
        ("runpath", "RUNPATH", elf.DT_RUNPATH, _FIX_RUNPATH),
        ("runpath", "RPATH", elf.DT_RPATH, _FIX_RUNPATH),
    ):
        before, after = old.dynamic_strings(tag), new.dynamic_strings(tag)
        if before != after:
            detail = f"{label} {', '.join(before) or 'none'} -> {', '.join(after) or 'none'}"
            findings.causes.append(Cause(cause=cause, where=".dynamic", detail=detail, fix=fix, old=before, new=after))
    if not pair.same_table(old.visible_table):
        _report_symbols(pair, findings, "exported-symbols", "exports", old.exports, new.exports)
    old_needs, new_needs = needed_versions(old), needed_versions(new)
    findings.add_versions(".gnu.version_r", old_needs, new_needs)
    findings.old_needs += old_needs.items()
    findings.new_needs += new_needs.items()
    if not all(pair.same_table(old.first(kind)) for kind in (elf.SHT_GNU_VERSYM, elf.SHT_GNU_VERNEED)):
        _report_symbol_versions(findings, import_versions(old), import_versions(new))
    report_stack(findings, was_executable=has_executable_stack(old), is_executable=has_executable_stack(new))


def report_stack(findings: PairFindings, *, was_executable: bool, is_executable: bool) -> None:
    if is_executable != was_executable:
        was, now = (["executable"] * each for each in (was_executable, is_executable))
        detail = f"the stack is {'now' if is_executable else 'no longer'} executable"
        fix = _FIX_STACK if is_executable else None
        findings.causes.append(
            Cause(cause="executable-stack", where="GNU_STACK", detail=detail, fix=fix, old=was, new=now)
        )


def _report_symbol_versions(findings: PairFindings, old: dict[bytes, str], new: dict[bytes, str]) -> None:
    if moved := sorted(name for name in old.keys() & new.keys() if old[name] != new[name]):
        before, after = ([f"{demangle(name)}@{side[name]}" for name in moved] for side in (old, new))
        detail = listed([f"{was} -> {new[name]}" for was, name in zip(before, moved, strict=True)])
        findings.causes.append(
            Cause(cause="symbol-versions", where=".gnu.version", detail=detail, old=before, new=after)
        )


def explain_imports(pair: Pair, findings: PairFindings) -> None:
    """A call to another library's function can change with no byte of code changing."""
    old, new = pair.old.elf, pair.new.elf
    if not pair.same_table(old.visible_table):
        _report_symbols(pair, findings, "host-code", "undefined symbols", old.undefined, new.undefined)


def _report_symbols(
    pair: Pair, findings: PairFindings, cause: str, what: str, old: set[bytes], new: set[bytes]
) -> None:
    gone, come = ({mask_name(name): name for name in side} for side in (old - new, new - old))
    removed = sorted(name for key, name in gone.items() if key not in come)
    added = sorted(name for key, name in come.items() if key not in gone)
    if removed or added:
        before, after = ([demangle(name) for name in side] for side in (removed, added))
        where = ".symtab" if pair.old.elf.is_relocatable else ".dynsym"
        detail = f"{what} removed: {listed(before, len(removed))}; added: {listed(after, len(added))}"
        findings.causes.append(Cause(cause=cause, where=where, detail=detail, old=before, new=after))


def explain_tables(pair: Pair, findings: PairFindings) -> None:
    """Account for the tables of dynamic linking, when nothing else has changed."""
    for key, old, new in pair.sections("linking"):
        if not _is_accounted_for(pair, key, old, new):
            findings.add("unexplained", text(old.name), "differs by more than stamps and moved addresses")
        elif old.type == elf.SHT_STRTAB and not pair.same_bytes(key):
            old_names, new_names = pair.old.elf.content(old).split(b"\0"), pair.new.elf.content(new).split(b"\0")
            report_names(findings, text(old.name), old_names, new_names)


def same_symbol(pair: Pair, old: Symbol, new: Symbol) -> bool:
    """Whether two symbols agree in all but name. One that covers a stamp may have grown with it."""
    if (old.type, old.binding, old.other) != (new.type, new.binding, new.other):
        return False
    if pair.old.key(old.section) != pair.new.key(new.section):
        return False
    is_address = old.type != elf.STT_TLS and (old.section > 0 or (old.address and not pair.old.elf.is_relocatable))
    if not is_address or old.section < 0:
        return (old.address, old.size) == (new.address, new.size)
    return pair.maps(old.address, new.address) and (
        old.size == new.size or pair.maps(old.address + old.size - 1, new.address + new.size - 1, 1)
    )


def _is_accounted_for(pair: Pair, key: Key, old: Section, new: Section) -> bool:
    if old.type != new.type:
        return False
    if not pair.has_moved and pair.same_table(old):
        return True
    if old.type == elf.SHT_DYNSYM:
        before, after = _dynamic_symbols(pair.old), _dynamic_symbols(pair.new)
        is_only_table = (old, new) == (pair.old.elf.first(old.type), pair.new.elf.first(old.type))
        return (
            is_only_table
            and before.keys() == after.keys()
            and all(same_symbol(pair, before[name], after[name]) for name in before)
        )
    if old.type == elf.SHT_DYNAMIC:
        old_rows, new_rows = (
            list(side.elf.rows(table, 2 * side.elf.word)) for side, table in ((pair.old, old), (pair.new, new))
        )
        return len(old_rows) == len(new_rows) and all(
            old_tag == new_tag and _is_same_value(pair, old_tag, before, after, (old, new))
            for (old_tag, before), (new_tag, after) in zip(old_rows, new_rows, strict=True)
        )
    if old.type == elf.SHT_RELR:
        old_rows, new_rows = (
            list(side.elf.rows(table, side.elf.word)) for side, table in ((pair.old, old), (pair.new, new))
        )
        return len(old_rows) == len(new_rows) and all(
            before == after if before & 1 else pair.maps(before, after)
            for (before,), (after,) in zip(old_rows, new_rows, strict=True)
        )
    if old.type == elf.SHT_GNU_VERSYM:
        return old.size == new.size and _versions(pair.old, old) == _versions(pair.new, new)
    if pair.same_bytes(key):
        return True
    if old.type in (elf.SHT_GNU_VERDEF, elf.SHT_GNU_VERNEED):
        words = zip(pair.old.elf.rows(old, "I"), pair.new.elf.rows(new, "I"), strict=False)
        return old.size == new.size and all(
            before == after or _is_same_string(pair, before, after, (old, new)) for (before,), (after,) in words
        )
    if old.type == elf.SHT_STRTAB:
        old_names, new_names = pair.old.elf.content(old).split(b"\0"), pair.new.elf.content(new).split(b"\0")
        return list(map(mask_name, old_names)) == list(map(mask_name, new_names))
    if old.type in (elf.SHT_GNU_HASH, elf.SHT_HASH):
        # A stamp in an exported name reorders these. They hold nothing else if they are what the names call for.
        is_sound = _is_gnu_hash_sound if old.type == elf.SHT_GNU_HASH else _is_hash_sound
        return pair.is_renamed and is_sound(pair.old, old) and is_sound(pair.new, new)
    return False


def _is_same_value(pair: Pair, tag: int, old: int, new: int, sections: tuple[Section, Section]) -> bool:
    if tag in _ADDRESS_TAGS:
        return pair.maps(old, new)
    if old != new and tag == _DT_STRSZ:
        return (old, new) == (pair.old.elf.section(sections[0].link).size, pair.new.elf.section(sections[1].link).size)
    is_string = tag in (elf.DT_NEEDED, elf.DT_SONAME, elf.DT_RPATH, elf.DT_RUNPATH)
    return old == new or (is_string and _is_same_string(pair, old, new, sections))


def _is_same_string(pair: Pair, old: int, new: int, sections: tuple[Section, Section]) -> bool:
    """Whether two offsets name the same string, in string tables that a stamp of another length has shifted."""
    old_table, new_table = pair.old.elf.section(sections[0].link), pair.new.elf.section(sections[1].link)
    if not pair.is_renamed or not (0 < old < old_table.size and 0 < new < new_table.size):
        return False
    before, after = (
        side.data[offset : offset + MAX_STRING_BYTES].partition(b"\0")[0]
        for side, offset in ((pair.old, old_table.offset + old), (pair.new, new_table.offset + new))
    )
    return bool(before) and before == after


def _dynamic_symbols(side: ElfSide) -> dict[Key, Symbol]:
    """Names that differ only by their stamps, such as one for each translation unit, are told apart by address."""
    table = side.elf.first(elf.SHT_DYNSYM)
    return numbered(
        sorted(zip(side.masked_names(table), side.elf.symbols(table), strict=True), key=lambda item: item[1].address)
    )


def _versions(side: ElfSide, section: Section) -> list[tuple[bytes, int]]:
    names = side.masked_names(side.elf.first(elf.SHT_DYNSYM))
    numbers = [number for (number,) in side.elf.rows(section, "H")]
    return sorted(zip(names + [b""] * len(numbers), numbers, strict=False))


def _is_gnu_hash_sound(side: ElfSide, section: Section) -> bool:
    binary = side.elf
    content = binary.content(section)
    bucket_count, first, bloom_count, shift = struct.unpack_from(f"{binary.order}4I", content.ljust(16, b"\0"))
    names = [symbol.name for symbol in binary.symbols(binary.first(elf.SHT_DYNSYM))[first:]]
    layout = f"{binary.order}4I{bloom_count}{binary.word}{bucket_count + len(names)}I"
    if not bucket_count or not bloom_count or struct.calcsize(layout) != len(content):
        return False
    bits = 8 * binary.word_size
    bloom, buckets, chain = [0] * bloom_count, [0] * bucket_count, []
    hashes = list(map(_gnu_hash, names))
    for index, value in enumerate(hashes):
        bloom[value // bits % bloom_count] |= 1 << value % bits | 1 << (value >> shift) % bits
        buckets[value % bucket_count] = buckets[value % bucket_count] or first + index
        is_last = index + 1 == len(hashes) or hashes[index + 1] % bucket_count != value % bucket_count
        chain.append(value & ~1 | is_last)
    return content == struct.pack(layout, bucket_count, first, bloom_count, shift, *bloom, *buckets, *chain)


def _is_hash_sound(side: ElfSide, section: Section) -> bool:
    words = [word for (word,) in side.elf.rows(section, "I")]
    symbols = side.elf.symbols(side.elf.first(elf.SHT_DYNSYM))
    if len(words) < 2 or words[1] != len(symbols) or len(words) != 2 + words[0] + words[1]:
        return False
    buckets, chain = words[2 : 2 + words[0]], words[2 + words[0] :]
    unseen = set(range(1, len(symbols)))
    for bucket, index in enumerate(buckets):
        while index:
            if index not in unseen or _sysv_hash(symbols[index].name) % len(buckets) != bucket:
                return False
            unseen.remove(index)
            index = chain[index]
    return not unseen and not any(chain[:1])


def _gnu_hash(name: bytes) -> int:
    value = 5381
    for byte in name:
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value


def _sysv_hash(name: bytes) -> int:
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ (value & 0xF0000000) >> 24) & 0x0FFFFFFF
    return value
