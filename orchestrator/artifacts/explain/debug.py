"""What is in an ELF file for people and tools, and is never run: debug info, symbol tables and compiler names."""

import re

from orchestrator.artifacts.explain.findings import PairFindings, listed, quoted
from orchestrator.artifacts.explain.linking import same_symbol
from orchestrator.artifacts.explain.sides import ElfSide, Pair
from orchestrator.artifacts.explain.stamps import (
    FIX_DEBUG,
    FIX_DEVICE_PATH,
    FIX_IDENT,
    FIX_MTIME,
    FIX_PATH,
    FIX_TEMP_NAME,
    mask_name,
    report_name,
    report_names,
    report_strings,
)
from orchestrator.artifacts.formats import elf
from orchestrator.artifacts.formats.compression import unpack
from orchestrator.artifacts.formats.elf import Section, Symbol
from orchestrator.artifacts.formats.reading import Budget, text

_NOT_TABLES = (elf.SHT_STRTAB, elf.SHT_SYMTAB_SHNDX)
_PRODUCERS = (b"GNU C", b"GNU AS", b"GNU Fortran", b"GNU GIMPLE", b"clang version", b"lgenfe")
_PRINTABLE = re.compile(rb"[ -~]{4,}")
_ABSOLUTE_PATH = re.compile(rb"/[\w.+-][ -~\x80-\xf4]{2,1024}(?=\0)")
# A line table lists each file as its name, folder number, mtime and size, the last three as LEB128.
_FILE_MTIME = re.compile(rb"(?<=\w\0[\0-\x7f])[\x80-\xff]{4}[\1-\x7f]")
_TEMP_FILE = re.compile(rb"-[0-9a-f]{6}(?=\.\w+$)|\bcc[0-9A-Za-z]{6}(?=\.)")


def explain_idents(pair: Pair, findings: PairFindings) -> None:
    old, new = (b"\0".join(map(side.elf.content, side.with_role("ident").values())) for side in (pair.old, pair.new))
    if old != new:
        sections = [section for key, section, _ in pair.sections("ident") if not pair.same_bytes(key)]
        where = listed([text(section.name) for section in sections + pair.one_sided("ident")])
        if report_name(findings, where, old, new):
            return
        before, after = set(_PRINTABLE.findall(old)), set(_PRINTABLE.findall(new))
        detail = quoted(b"; ".join(sorted(before - after)), b"; ".join(sorted(after - before)))
        findings.add("compiler-ident", where, detail if before != after else "differs", FIX_IDENT)


def explain_debug_info(pair: Pair, findings: PairFindings, budgets: tuple[Budget, Budget]) -> None:
    """Any difference in debug info is a stamp. Its strings are read only to learn which."""
    has_debug = [any(b"debuglink" not in key[0] for key in side.with_role("debug")) for side in (pair.old, pair.new)]
    changed = [old for key, old, _ in pair.sections("debug") if not pair.same_bytes(key)] + pair.one_sided("debug")
    if not changed:
        return
    where = listed(sorted({text(section.name) for section in changed if section.type != elf.SHT_RELA} or {".debug"}))
    if has_debug[0] != has_debug[1]:
        findings.add("debug-info", where, f"only the {'old' if has_debug[0] else 'new'} side has debug info", FIX_DEBUG)
        return
    known = len(findings.causes)
    old, new = _debug_strings(pair.old, budgets[0]), _debug_strings(pair.new, budgets[1])
    report_names(findings, ".debug_str", old, new)
    masked_old, masked_new = ({mask_name(string): string for string in side} for side in (old - new, new - old))
    only_old = sorted(string for key, string in masked_old.items() if key not in masked_new)
    only_new = sorted(string for key, string in masked_new.items() if key not in masked_old)
    is_cubin = pair.old.elf.machine == elf.EM_CUDA
    for cause, what, fix, is_kind in (
        ("compiler-ident", "the recorded compiler and flags", FIX_IDENT, _is_producer),
        ("build-path", "a folder in debug info", FIX_DEVICE_PATH if is_cubin else FIX_PATH, _is_path),
    ):
        before, after = list(filter(is_kind, only_old)), list(filter(is_kind, only_new))
        if before or after:
            examples = (min(side, key=len, default=b"") for side in (before, after))
            findings.add(cause, where, f"{what}, {quoted(*examples)}", fix)
    if is_cubin and _source_mtimes(pair.old) != _source_mtimes(pair.new):
        findings.add("timestamp", ".debug_line", "the mtime of a source file", FIX_MTIME)
    if len(findings.causes) == known:
        findings.add("debug-info", where, "differs, while the code that it describes does not", FIX_DEBUG)


def _is_producer(string: bytes) -> bool:
    return any(producer in string[:32] for producer in _PRODUCERS)


def _is_path(string: bytes) -> bool:
    return string.startswith(b"/")


def _debug_strings(side: ElfSide, budget: Budget) -> set[bytes]:
    strings: set[bytes] = set()
    for section in side.with_role("debug").values():
        if section.name in (b".debug_str", b".debug_line_str"):
            strings.update(_unpacked(side, section, budget).split(b"\0"))
        elif section.name == b".debug_line" and (b".debug_line_str", 0) not in side.sections:
            paths = _ABSOLUTE_PATH.findall(_unpacked(side, section, budget))
            strings.update(path for path in paths if path.count(b"/") > 1 or path[1:].isalpha())
    return strings


def _unpacked(side: ElfSide, section: Section, budget: Budget) -> bytes:
    content = side.elf.content(section)
    if not section.flags & elf.SHF_COMPRESSED:
        return content
    method = "zlib" if 1 in content[:4] else "zstd"
    return unpack(method, content, 3 * side.elf.word_size, len(content), budget)[0][:]


def _source_mtimes(side: ElfSide) -> list[bytes]:
    section = side.sections.get((b".debug_line", 0))
    return _FILE_MTIME.findall(side.elf.content(section)) if section else []


def explain_file_symbols(pair: Pair, findings: PairFindings) -> None:
    """The stamps in symbol names, which are worth fixing whatever else changed."""
    if pair.same_table(pair.old.elf.first(elf.SHT_SYMTAB)):
        return
    old, new = (side.elf.symbols(side.elf.first(elf.SHT_SYMTAB)) for side in (pair.old, pair.new))
    old_files, new_files = ([symbol.name for symbol in side if symbol.type == elf.STT_FILE] for side in (old, new))
    for before, after in zip(old_files, new_files, strict=False):
        if before == after or report_strings(findings, ".strtab", before, after, None):
            continue
        if _TEMP_FILE.sub(b"", before) == _TEMP_FILE.sub(b"", after):
            findings.add("temp-name", ".strtab", f"a temporary file, {quoted(before, after)}", FIX_TEMP_NAME)
        elif len(old_files) == len(new_files):
            findings.add("debug-info", ".strtab", f"a source file's name, {quoted(before, after)}", FIX_DEBUG)
    names = ([symbol.name for symbol in side if symbol.type != elf.STT_FILE] for side in (old, new))
    report_names(findings, ".strtab", *names)


def explain_symbol_tables(pair: Pair, findings: PairFindings) -> None:
    """Account for the symbol tables and their strings. In a linked file they are debug info; in an object only the
    local symbols are, and in a cubin none is."""
    is_same = all(map(pair.same_table, pair.old.with_role("symbols").values()))
    if is_same and not pair.has_moved and not pair.is_restripped:
        return
    tables = [
        [section for section in side.with_role("symbols").values() if section.type not in _NOT_TABLES]
        for side in (pair.old, pair.new)
    ]
    binary = pair.old.elf
    if len(tables[0]) != len(tables[1]):
        detail = f"only the {'old' if len(tables[0]) > len(tables[1]) else 'new'} side has a symbol table"
        findings.add("unexplained" if binary.is_relocatable else "debug-info", ".symtab", detail, FIX_DEBUG)
        return
    for old, new in zip(*tables, strict=True):
        before, after = _described(pair.old, old), _described(pair.new, new)
        if _same_symbols(pair, before, after):
            continue
        if binary.is_relocatable:
            essential = (
                [item for item in side if item[1].binding or binary.machine == elf.EM_CUDA] for side in (before, after)
            )
            if not _same_symbols(pair, *essential):
                findings.add("unexplained", text(old.name), "a symbol has another name, place, size or binding")
                continue
        findings.add("debug-info", text(old.name), "symbols that only a debugger reads differ", FIX_DEBUG)
    if _spare_strings(pair.old, tables[0]) != _spare_strings(pair.new, tables[1]):
        is_debug = binary.machine == elf.EM_CUDA and pair.one_sided("debug")
        findings.add("debug-info" if is_debug else "unexplained", ".strtab", "a string that nothing refers to differs")


def _described(side: ElfSide, table: Section) -> list[tuple[bytes, Symbol]]:
    """The symbols that describe code and data. Their order matters only in a cubin, whose other tables use it."""
    symbols = [
        (name, symbol)
        for name, symbol in zip(side.masked_names(table), side.elf.symbols(table), strict=True)
        if symbol.type != elf.STT_FILE and (symbol.section <= 0 or side.roles[symbol.section] != "debug")
    ]
    return symbols if side.elf.machine == elf.EM_CUDA else sorted(symbols, key=lambda item: (item[0], item[1].address))


def _same_symbols(pair: Pair, old: list[tuple[bytes, Symbol]], new: list[tuple[bytes, Symbol]]) -> bool:
    if old == new and not pair.has_moved and pair.old.keys == pair.new.keys:
        return True
    return len(old) == len(new) and all(
        old_name == new_name and same_symbol(pair, before, after)
        for (old_name, before), (new_name, after) in zip(old, new, strict=True)
    )


def _spare_strings(side: ElfSide, tables: list[Section]) -> set[bytes]:
    used = {b"", *(section.name for section in side.elf.sections)}
    used.update(symbol.name for table in tables for symbol in side.elf.symbols(table))
    string_tables = (section for section in side.with_role("symbols").values() if section.type == elf.SHT_STRTAB)
    strings = {string for table in string_tables for string in side.elf.content(table).split(b"\0")}
    return set(map(mask_name, strings - used))
