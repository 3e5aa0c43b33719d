"""Which kernels, device functions and device variables differ between the images of two files."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from orchestrator.artifacts.demangle import demangle
from orchestrator.artifacts.explain.stamps import mask_name
from orchestrator.artifacts.formats.device import DeviceImage
from orchestrator.artifacts.kernels.names import plain_name
from orchestrator.artifacts.kernels.pieces import Fingerprint, Printed, digest, fingerprints
from orchestrator.artifacts.kernels.programs import read_program
from orchestrator.artifacts.verdicts import Aspect, KernelChange

_Key = tuple[str, bytes]
"""A kind and a plain name."""


@dataclass
class Inventory:
    """What some images of one arch define. One name can have several definitions, from several translation units."""

    named: defaultdict[_Key, list[Printed]] = field(default_factory=lambda: defaultdict(list))
    ptx_versions: set[str] = field(default_factory=set)
    has_line_info: bool = False
    is_whole: bool = True
    """False if an image is of a kind that is not read, or not all of it."""

    @classmethod
    def of(cls, images: Iterable[DeviceImage]) -> "Inventory":
        inventory = cls()
        for program in map(read_program, images):
            inventory.is_whole &= bool(program and program.is_understood)
            if program:
                inventory.has_line_info |= program.has_line_info
                inventory.ptx_versions.update(filter(None, [program.ptx_version]))
                for printed in fingerprints(program):
                    inventory.named[printed.kind, plain_name(printed.name)].append(printed)
        return inventory


class ArchDifference:
    """One arch of two files. Images that both hold, byte for byte, are read only if something came or went."""

    def __init__(self, arch: str, old: list[DeviceImage], new: list[DeviceImage], shared: list[DeviceImage]) -> None:
        self.arch = arch
        self._shared = shared
        self._is_one_sided = not (shared or (old and new))
        self.old, self.new = Inventory.of(old), Inventory.of(new)
        self.changes: defaultdict[_Key, list[KernelChange]] = defaultdict(list)
        self.suspects: list[tuple[_Key, Printed]] = []
        """Kernels that are the same themselves, beside constant memory that is not."""
        for key in self.old.named | self.new.named:
            for before, after in _by_source_file(self.old.named.get(key, []), self.new.named.get(key, [])):
                self._compare(key, before, after)

    def has_same(self, key: _Key) -> bool:
        return key in self.old.named and key in self.new.named and key not in self.changes

    def add(self, key: _Key, old: Printed | None, new: Printed | None, what: list[Aspect]) -> None:
        either = new or old
        assert either, "a change has a side"
        change = KernelChange(
            name=demangle(key[1]),
            kind=key[0],
            arch=self.arch,
            what=what,
            old=old.usage if old else None,
            new=new.usage if new else None,
            digest=None if old and new else digest((key, *either.fingerprint)).hex()[:32],
        )
        self.changes[key].append(change)

    @cached_property
    def _in_shared(self) -> Inventory:
        return Inventory.of(self._shared)

    def _compare(self, key: _Key, old: list[Printed], new: list[Printed]) -> None:
        before, after = [each.fingerprint for each in old], [each.fingerprint for each in new]
        gone, come = ([], []) if before == after else (_beyond(old, after), _beyond(new, before))
        if key[0] == "kernel" and not (gone or come) and {it.bank for it in old} != {it.bank for it in new}:
            self.suspects.append((key, new[0]))
        for was, now in zip(gone, come, strict=False):
            parts = zip(Aspect, was.fingerprint, now.fingerprint, strict=False)
            self.add(key, was, now, [aspect for aspect, first, second in parts if first != second])
        for each in gone[len(come) :]:
            if self._is_missed(key, each, after):
                self.add(key, each, None, [Aspect.ARCH_REMOVED if self._is_one_sided else Aspect.REMOVED])
        for each in come[len(gone) :]:
            if self._is_missed(key, each, before):
                self.add(key, None, each, [Aspect.ARCH_ADDED if self._is_one_sided else Aspect.ADDED])

    def _is_missed(self, key: _Key, printed: Printed, others: list[Fingerprint]) -> bool:
        """A function or variable that comes or goes shows in the kernels that use it. One copy less is nothing."""
        if (printed.kind != "kernel" and not printed.is_offered) or printed.fingerprint in others:
            return False
        return all(each.fingerprint != printed.fingerprint for each in self._in_shared.named.get(key, ()))


def settle(differences: dict[str, ArchDifference], read: Callable[[str], ArchDifference]) -> None:
    """Let a file's PTX and its machine code answer what each leaves open about the other.

    `read` gives an arch that is not among `differences`.
    """
    sources = [each for arch, each in differences.items() if arch.startswith("compute_")]
    for difference in differences.values():
        for key, printed in difference.suspects:
            # Machine code does not say which constant it indexes, but PTX names it.
            witnesses = [each for each in sources if key in each.old.named and key in each.new.named]
            aspects = {aspect for each in witnesses for change in each.changes.get(key, ()) for aspect in change.what}
            if Aspect.CONSTANTS in aspects if witnesses else printed.indexes_bank:
                difference.add(key, printed, printed, [Aspect.CONSTANTS])
    for ptx in sources:
        # Another toolkit words the same kernel differently. Its machine code for that arch shows if that is all.
        if ptx.changes and ptx.old.ptx_versions != ptx.new.ptx_versions:
            arch = ptx.arch.replace("compute_", "sm_")
            compiled = differences.get(arch) or read(arch)
            for key in list(ptx.changes):
                if compiled.has_same(key) or (key[0] == "function" and compiled.new.named and not compiled.changes):
                    del ptx.changes[key]


def _by_source_file(old: list[Printed], new: list[Printed]) -> Iterator[tuple[list[Printed], list[Printed]]]:
    """Kernels that only their files' names tell apart are paired by those, unless a file was renamed."""
    if len(old) > 1 and len(new) > 1:
        files: defaultdict[bytes, tuple[list[Printed], list[Printed]]] = defaultdict(lambda: ([], []))
        for side, definitions in enumerate((old, new)):
            for each in definitions:
                files[mask_name(each.name)][side].append(each)
        if all(before and after for before, after in files.values()):
            yield from files.values()
            return
    yield old, new


def _beyond(side: list[Printed], others: list[Fingerprint]) -> list[Printed]:
    """One of each definition that this side has more often."""
    definitions = {each.fingerprint: each for each in side}
    return [definitions[each] for each in Counter(each.fingerprint for each in side) - Counter(others)]
