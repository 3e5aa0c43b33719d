"""Two ELF files, with their sections paired and their addresses named."""

import struct
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, TypeVar

from orchestrator.artifacts.explain import aarch64
from orchestrator.artifacts.explain.stamps import Origins, has_stamped_names, mask_name
from orchestrator.artifacts.formats import elf
from orchestrator.artifacts.formats.elf import Elf, Relocation, Section, Symbol
from orchestrator.artifacts.formats.reading import Budget, Data, common_length

Key = tuple[bytes, int]
"""A name without its stamps, and how many of that name came before."""

_Item = TypeVar("_Item")
_Name = TypeVar("_Name")
_DEBUG_PREFIXES = (b"debug_", b"zdebug_", b"nv_debug_", b"gnu_debug", b"gdb_index", b"stab")
_IDENT_SECTIONS = (b".comment", b".GCC.command.line", b".note.gnu.gold-version", b".note.nv.tkinfo")
_MERCURY_TYPES = {elf.SHT_MERCURY_RELA: elf.SHT_RELA, elf.SHT_MERCURY_SYMTAB: elf.SHT_SYMTAB}
_NAMED_TYPES = (elf.STT_FUNC, elf.STT_OBJECT, elf.STT_IFUNC)
_INDIRECT_JUMP = b"\xff\x25"
_LINKING_TYPES = (
    elf.SHT_DYNAMIC,
    elf.SHT_DYNSYM,
    elf.SHT_STRTAB,
    elf.SHT_HASH,
    elf.SHT_GNU_HASH,
    elf.SHT_GNU_VERDEF,
    elf.SHT_GNU_VERNEED,
    elf.SHT_GNU_VERSYM,
    elf.SHT_RELR,
)


class Terms(NamedTuple):
    """What holds for two artifacts and for all that is nested in them."""

    budgets: tuple[Budget, Budget]
    origins: Origins


def numbered(items: Iterable[tuple[_Name, _Item]]) -> dict[tuple[_Name, int], _Item]:
    """Key items by name, and by their order among those of the same name."""
    seen: Counter[_Name] = Counter()
    keyed = {}
    for name, item in items:
        keyed[name, seen[name]] = item
        seen[name] += 1
    return keyed


class ElfSide:
    def __init__(self, data: Data) -> None:
        self.elf = Elf(data)
        self.data = data
        self.sections = numbered((mask_name(section.name), section) for section in self.elf.sections)
        self.keys = list(self.sections)
        self.roles = [self._role(section) for section in self.elf.sections]
        self.image_starts: set[int] = set()
        """The file offsets at which device code was found."""
        self._masked_names: dict[Section | None, list[bytes]] = {}
        self._placed = sorted(
            (section for section in self.elf.sections if self.takes_addresses(section)),
            key=lambda section: (section.address, section.size),
        )
        self._section_starts = [section.address for section in self._placed]

    def takes_addresses(self, section: Section) -> bool:
        is_thread_zeros = section.flags & elf.SHF_TLS and section.type == elf.SHT_NOBITS
        return self.elf.is_relocatable or (section.is_loaded and not is_thread_zeros)

    def with_role(self, *roles: str) -> dict[Key, Section]:
        return {key: section for key, section in self.sections.items() if self.roles[section.number] in roles}

    def key(self, number: int) -> Key | int:
        """A section number in a form that does not depend on the other sections."""
        return self.keys[number] if 0 < number < len(self.keys) else number

    def section_at(self, address: int) -> Section | None:
        index = bisect_right(self._section_starts, address) - 1
        section = self._placed[index] if index >= 0 else None
        return section if section and address <= section.address + section.size else None

    def offset_of(self, section: Section, address: int) -> int:
        return section.offset + address - section.address

    def masked_names(self, table: Section | None) -> list[bytes]:
        if table not in self._masked_names:
            names = [symbol.name for symbol in self.elf.symbols(table)]
            self._masked_names[table] = list(map(mask_name, names)) if has_stamped_names(b"\0".join(names)) else names
        return self._masked_names[table]

    @cached_property
    def named(self) -> dict[Key, Symbol]:
        """Functions and data, one for each address, in order. None reaches into the next or past its section."""
        table = self.elf.first(elf.SHT_SYMTAB) or self.elf.first(elf.SHT_DYNSYM)
        by_address: dict[int, tuple[bytes, Symbol]] = {}
        for name, symbol in zip(self.masked_names(table), self.elf.symbols(table), strict=True):
            is_named = symbol.size and symbol.section > 0 and symbol.type in _NAMED_TYPES
            if is_named and (symbol.address not in by_address or name < by_address[symbol.address][0]):
                by_address[symbol.address] = (name, symbol)
        starts = sorted(by_address)
        fitted = []
        for start, following in zip(starts, [*starts[1:], 1 << 65], strict=False):
            name, symbol = by_address[start]
            section = self.elf.sections[symbol.section]
            room = min(following, section.address + section.size) - start
            if start >= section.address and room > 0:
                fitted.append((name, symbol if symbol.size <= room else symbol._replace(size=room)))
        return numbered(fitted)

    @cached_property
    def _named_in_order(self) -> tuple[list[int], list[tuple[Key, Symbol]]]:
        return [symbol.address for symbol in self.named.values()], list(self.named.items())

    def symbol_at(self, address: int) -> tuple[bytes, int] | None:
        """The function or data that holds an address, and the offset in it."""
        starts, items = self._named_in_order
        index = bisect_right(starts, address) - 1
        if index < 0 or address >= starts[index] + items[index][1].size:
            return None
        return items[index][0][0], address - starts[index]

    def import_at(self, address: int) -> bytes | None:
        """The symbol that a GOT slot or a PLT entry stands for."""
        section = self.section_at(address)
        if section and section.name.startswith(b".plt"):
            offset = self.offset_of(section, address)
            if self.elf.machine == elf.EM_AARCH64:
                return self.slots.get(aarch64.slot_of(self.data[offset : offset + 12], address))
            jump = self.data.find(_INDIRECT_JUMP, offset, offset + 8)
            if jump < 0:
                return None
            address += jump - offset + 6 + int.from_bytes(self.data[jump + 2 : jump + 6], "little", signed=True)
        elif not section or not section.name.startswith(b".got"):
            return None
        return self.slots.get(address)

    @cached_property
    def slots(self) -> dict[int, bytes]:
        """The symbol that each slot of the GOT is filled with."""
        slots = {}
        tables = [section for section in self.elf.sections if section.name.startswith(b".got")]
        start = min((section.address for section in tables), default=0)
        end = max((section.address + section.size for section in tables), default=0)
        for section in self.with_role("relocations").values():
            names = self.masked_names(self.elf.section(section.link)) if section.link else []
            for row in self.elf.relocations(section, within=range(start, end)):
                if 0 < row.symbol < len(names):
                    slots[row.address] = names[row.symbol]
        return slots

    def relocations_in(self, symbol: Symbol) -> list[tuple[Relocation, Symbol | None]]:
        addresses, rows = self._object_relocations
        return rows[bisect_left(addresses, symbol.address) : bisect_left(addresses, symbol.address + symbol.size)]

    @cached_property
    def _object_relocations(self) -> tuple[list[int], list[tuple[Relocation, Symbol | None]]]:
        sections = self.with_role("relocations").values() if self.elf.is_relocatable else ()
        rows = sorted(
            (row for section in sections for row in self.elf.relocations_with_symbols(section)), key=lambda row: row[0]
        )
        return [row.address for row, _ in rows], rows

    def _role(self, section: Section) -> str:
        kind = _MERCURY_TYPES.get(section.type, section.type) if self.elf.machine == elf.EM_CUDA else section.type
        if kind in (elf.SHT_REL, elf.SHT_RELA):
            target = self.elf.section(section.info)
            return "debug" if not section.is_loaded and _is_debug(target) else "relocations"
        if kind == elf.SHT_GROUP:
            members = [self.elf.section(number) for (number,) in list(self.elf.rows(section, "I"))[1:]]
            is_debug = members and all(_is_debug(member) or member.type == elf.SHT_RELA for member in members)
            return "debug" if is_debug else "group"
        if _is_debug(section):
            return "debug"
        if section.name in _IDENT_SECTIONS and not section.is_loaded:
            return "ident"
        if section.name == b".note.gnu.build-id" and self._is_build_id(section):
            return "build-id"
        if kind in (elf.SHT_SYMTAB, elf.SHT_SYMTAB_SHNDX, elf.SHT_STRTAB) and not section.is_loaded:
            return "symbols"
        if kind in _LINKING_TYPES:
            return "linking"
        return "code" if section.is_code else "data" if section.is_loaded else "other"

    def _is_build_id(self, section: Section) -> bool:
        if not 16 < section.stored_size <= 80:
            return False
        return self.elf.content(section).startswith(
            struct.pack(f"{self.elf.order}III4s", 4, section.size - 16, 3, b"GNU")
        )


def _is_debug(section: Section) -> bool:
    return not section.is_loaded and section.name.removeprefix(b".nv.merc")[1:].startswith(_DEBUG_PREFIXES)


class Pair:
    """Old and new, and where each old address has gone."""

    def __init__(self, old: Data, new: Data, origins: Origins) -> None:
        self.origins = origins
        self.old, self.new = ElfSide(old), ElfSide(new)
        self._same: dict[Key, bool] = {}
        self._same_names: dict[int, bool] = {}
        self._guesses: dict[tuple[int, int, int], bool] = {}
        self._shifts = {0: 0}
        self._starts: list[int] = []
        for key, section in self.old.sections.items():
            if (other := self.new.sections.get(key)) and self.old.takes_addresses(section):
                self._shifts[section.address] = other.address - section.address
        self.has_moved = any(self._shifts.values())

    @cached_property
    def is_renamed(self) -> bool:
        """Stamps in exported names reorder the tables that a linker fills in the order of their hashes."""
        old, new = self.old.elf, self.new.elf
        if old.is_relocatable or self.same_table(old.visible_table) or old.exports == new.exports:
            return False
        return all(has_stamped_names(name) for name in old.exports ^ new.exports)

    @cached_property
    def is_restripped(self) -> bool:
        return bool(self.one_sided("debug", "symbols"))

    def sections(self, *roles: str) -> list[tuple[Key, Section, Section]]:
        """Those that have one of these roles on both sides."""
        new_sections = self.new.with_role(*roles)
        return [(key, old, new_sections[key]) for key, old in self.old.with_role(*roles).items() if key in new_sections]

    def one_sided(self, *roles: str) -> list[Section]:
        old, new = self.old.with_role(*roles), self.new.with_role(*roles)
        return [old[key] for key in old if key not in new] + [new[key] for key in new if key not in old]

    def same_bytes(self, key: Key) -> bool:
        if key not in self._same:
            old, new = self.old.sections.get(key), self.new.sections.get(key)
            self._same[key] = bool(
                old
                and new
                and (old.size, old.stored_size) == (new.size, new.stored_size)
                and common_length(self.old.data, old.offset, self.new.data, new.offset, old.stored_size)
                == old.stored_size
            )
        return self._same[key]

    def same_table(self, table: Section | None) -> bool:
        """Whether an old table and the strings or symbols that it refers to are unchanged, and so need no reading."""
        if table is None or not self._has_same_sections:
            return False
        linked = self.old.elf.section(table.link)
        return all(self.same_bytes(self.old.keys[number]) for number in (table.number, table.link, linked.link))

    def same_relocations(self, table: Section) -> bool:
        """Whether an old table and the symbols that it refers to are unchanged, but for stamps in their names."""
        if self.same_table(table):
            return True
        symbols = self.old.elf.section(table.link)
        if not self._has_same_sections or symbols.type not in (elf.SHT_SYMTAB, elf.SHT_MERCURY_SYMTAB):
            return False
        if symbols.number not in self._same_names:
            names = self.old.masked_names(symbols), self.new.masked_names(self.new.elf.section(symbols.number))
            self._same_names[symbols.number] = names[0] == names[1]
        keys = (self.old.keys[table.number], self.old.keys[symbols.number])
        return self._same_names[symbols.number] and all(map(self.same_bytes, keys))

    @cached_property
    def _has_same_sections(self) -> bool:
        old, new = ([(item.type, item.link) for item in side.elf.sections] for side in (self.old, self.new))
        return self.old.keys == self.new.keys and old == new

    def note_shift(self, old_address: int, new_address: int) -> None:
        """From here to the next noted address or section, everything moved by the same amount."""
        self._shifts[old_address] = new_address - old_address
        self._starts = []
        self.has_moved |= old_address != new_address

    def maps(self, old_address: int, new_address: int, slack: int = 0) -> bool:
        """Whether two addresses are the same place. One that was worked out from an operand may be `slack` short."""
        if self.is_renamed and (same_import := self._is_same_import(old_address, new_address, slack)) is not None:
            return same_import
        self._starts = self._starts or sorted(self._shifts)
        first = max(bisect_right(self._starts, old_address) - 1, 0)
        last = max(bisect_right(self._starts, old_address + slack), 1)
        shift = new_address - old_address
        if any(self._shifts[start] == shift for start in self._starts[first:last]):
            return True
        # The end of a section, which linkers give names such as _end, and perhaps round up.
        section = self.old.section_at(old_address - 1)
        other = self.new.sections.get(self.old.keys[section.number]) if section else None
        if section and other and old_address == section.address + section.size:
            return new_address == other.address + other.size
        return False

    def _is_same_import(self, old_address: int, new_address: int, slack: int) -> bool | None:
        """None unless the old address is an entry of the GOT or PLT."""
        short = -old_address % self.old.elf.word_size
        name = self.old.import_at(old_address + short) if short <= slack else None
        if name is None:
            return None
        return short == -new_address % self.new.elf.word_size and name == self.new.import_at(new_address + short)

    def resembles(self, old_address: int, new_address: int, slack: int = 0) -> bool:
        """`maps` for files whose code changed: a guess by name, good for choosing what to report but no proof."""
        question = (old_address, new_address, slack)
        if question not in self._guesses:
            self._guesses[question] = self._guess(*question)
        return self._guesses[question]

    def _guess(self, old_address: int, new_address: int, slack: int) -> bool:
        old, new = self.old.section_at(old_address + slack), self.new.section_at(new_address + slack)
        if not old or not new or self.old.keys[old.number] != self.new.keys[new.number]:
            symbol = self.old.symbol_at(old_address)
            is_same_symbol = bool(symbol) and symbol == self.new.symbol_at(new_address)
            return is_same_symbol or (slack > 0 and self.resembles(old_address, new_address))
        if old.name.startswith((b".plt", b".got")):
            return self._is_same_import(old_address, new_address, slack) is not False
        for extra in (0, 1, slack) if slack else (0,):
            old_symbol = self.old.symbol_at(old_address + extra)
            if old_symbol and old_symbol == self.new.symbol_at(new_address + extra):
                return True
        if old_symbol and self.new.symbol_at(new_address + slack):
            return False
        is_unchanged = old.stored_size and self.same_bytes(self.old.keys[old.number])
        return not is_unchanged or old_address - old.address == new_address - new.address
