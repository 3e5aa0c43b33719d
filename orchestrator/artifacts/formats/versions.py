"""What a host must offer for a binary to load: versions of its libraries' symbols, and an executable stack."""

import re
from collections.abc import Iterable

from orchestrator.artifacts.formats import elf
from orchestrator.artifacts.formats.elf import Elf
from orchestrator.artifacts.formats.reading import fields, text

_VERSION = re.compile(r"([A-Za-z][\w.]*?)_([0-9]{1,9}(?:\.[0-9]{1,9})*)")
# Versions that stand for a feature, with the release that brought it.
_FEATURES = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}
_PT_GNU_STACK, _PF_X = 0x6474E551, 1
_MAX_NEEDS = 1 << 15


def version_order(version: str) -> tuple[int, ...]:
    """2.9 comes before 2.28, and 3.4.0 is 3.4."""
    return tuple(map(int, re.sub(r"(?:\.0+)+$", "", version).split(".")))


def highest(versions: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Of (family, version) pairs, the highest version of each family."""
    return dict(sorted(set(versions), key=lambda pair: (pair[0], version_order(pair[1]))))


def needed_versions(binary: Elf) -> dict[str, str]:
    """Such as {"GLIBC": "2.29", "GLIBCXX": "3.4.21"}."""
    matches = (_VERSION.fullmatch(_FEATURES.get(name, name)) for name in _needs(binary).values())
    return highest((match[1], match[2]) for match in matches if match)


def import_versions(binary: Elf) -> dict[bytes, str]:
    """The version of each imported symbol that asks for one, such as GLIBC_2.29."""
    table, needs = binary.first(elf.SHT_GNU_VERSYM), _needs(binary)
    rows = zip(binary.symbols(binary.first(elf.SHT_DYNSYM)), binary.rows(table, "H"), strict=False) if table else ()
    return {symbol.name: needs[number & 0x7FFF] for symbol, (number,) in rows if number & 0x7FFF in needs}


def has_executable_stack(binary: Elf) -> bool:
    """A file that does not say gets one on x86, and not on other machines."""
    if binary.is_relocatable:
        stated = [section.is_code for section in binary.sections if section.name == b".note.GNU-stack"]
    else:
        stated = [bool(segment.flags & _PF_X) for segment in binary.segments if segment.type == _PT_GNU_STACK]
    return stated[-1] if stated else binary.machine in (elf.EM_386, elf.EM_X86_64)


def _needs(binary: Elf) -> dict[int, str]:
    """By the number that symbols know them by. The section is a chain of libraries, each with a chain of versions."""
    section = binary.first(elf.SHT_GNU_VERNEED)
    if section is None:
        return {}
    content, strings = binary.content(section), binary.content(binary.section(section.link))
    needs = {}
    library, steps = 0, 0
    for _ in range(min(section.info, _MAX_NEEDS)):
        count, first, following = fields(f"{binary.order}2xH4xII", content, library, "a needed library")
        at = library + first
        for _ in range(min(count, _MAX_NEEDS - steps)):
            number, name, step = fields(f"{binary.order}6xHII", content, at, "a needed version")
            needs[number] = text(strings[name : name + 256].partition(b"\0")[0])
            at, steps = at + step, steps + 1
        library += following
    return needs
