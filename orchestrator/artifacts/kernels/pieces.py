"""A device image as a graph of functions and data, and the fingerprint that says whether a kernel is the same.

A reference is kept as a link to what it leads to, never as an address. So a fingerprint does not depend on where
things lie, on their order, or on the numbers that the compiler gave them.
"""

import hashlib
import marshal
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from orchestrator.artifacts.formats.reading import FormatError
from orchestrator.artifacts.kernels.names import plain_name
from orchestrator.artifacts.verdicts import Resources

Kind = Literal["kernel", "function", "variable"]

UNNAMED = b"(unnamed data)"
MAX_LINKS = 2_000_000
# Only an absolute path may hold spaces, and then none that begin another word of a command.
_SOURCE_FILE = re.compile(
    rb"(?:/(?:(?! [-/])[^\0-\x1f%:=;]){1,4096}|[^\0- %:=;]{1,4096})\.(?:c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|hip|inl)\0"
)


@dataclass(slots=True, eq=False)
class ImagePiece:
    name: bytes
    kind: Kind
    size_bytes: int = 0
    body: bytes = b""
    """Instructions or data, with zeros in place of references."""
    is_label: bool = False
    is_offered: bool = False
    """Whether code that no link leads from may use it, so that its coming or going matters."""
    uses: list[tuple[object, "ImagePiece"]] = field(default_factory=list)
    """Each with where and how it is referred to."""
    constants: object = None
    """Those that are a function's own."""
    parameters: object = None
    launch: object = None
    """Whatever else decides how a kernel may be launched."""
    usage: Resources | None = None
    source: bytes = b""
    """The instructions of a PTX function, for people to read."""
    indexes_bank: bool = False
    """Whether it reads constant memory at an offset that is only known when it runs."""


@dataclass
class Program:
    pieces: list[ImagePiece]
    """What the image defines."""
    bank: list[ImagePiece] = field(default_factory=list)
    """What is in a cubin's constant memory."""
    ptx_version: str | None = None
    has_line_info: bool = False
    is_understood: bool = True
    """False for a machine whose way of describing kernels is not known."""


class Fingerprint(NamedTuple):
    """A digest for each of the first five values of Aspect."""

    instructions: bytes
    constants: bytes
    resources: bytes
    parameters: bytes
    callees: bytes


class Printed(NamedTuple):
    """What is left of a piece once its image is dropped."""

    name: bytes
    kind: Kind
    usage: Resources
    fingerprint: Fingerprint
    is_offered: bool
    bank: bytes
    indexes_bank: bool


def fingerprints(program: Program) -> Iterator[Printed]:
    """Each named piece, and one more for all the labelled data that none of them was seen to use."""
    printer = _Printer()
    bank = digest([printer.identity(piece) for piece in program.bank])
    for piece in program.pieces:
        if not piece.is_label:
            yield printer.printed(piece, bank)
    unused = [it for it in program.pieces if it.is_label and it not in printer.reached and (any(it.body) or it.uses)]
    if unused:
        uses: list[tuple[object, ImagePiece]] = [(None, piece) for piece in sorted(unused, key=printer.identity)]
        size_bytes = sum(piece.size_bytes for piece in unused)
        yield printer.printed(ImagePiece(UNNAMED, "variable", size_bytes, is_offered=True, uses=uses), bank)


def digest(value: object) -> bytes:
    """Of bytes, or of numbers and bytes nested in lists and tuples."""
    # Version 2 is the last that writes equal values alike, whether or not they are one object.
    return hashlib.sha256(value if isinstance(value, bytes) else marshal.dumps(value, 2)).digest()  # type: ignore[arg-type]


class _Printer:
    def __init__(self) -> None:
        self.reached: set[ImagePiece] = set()
        self._identities: dict[ImagePiece, tuple[bytes, bytes]] = {}
        self._outlines: dict[ImagePiece, tuple[bytes, list[ImagePiece]]] = {}
        self._links = 0

    def identity(self, piece: ImagePiece) -> tuple[bytes, bytes]:
        if piece not in self._identities:
            # __FILE__, which `assert` passes, says where the code came from and not what it does.
            is_file = piece.is_label and _SOURCE_FILE.fullmatch(piece.body)
            content = b"" if is_file else digest((digest(piece.body), piece.constants))
            self._identities[piece] = b"" if piece.is_label else plain_name(piece.name), content
        return self._identities[piece]

    def _outline(self, piece: ImagePiece) -> tuple[bytes, list[ImagePiece]]:
        """A digest of where it refers to which of its targets, and those once each. Many kernels may reach it."""
        if not piece.uses:
            return b"", []
        if piece not in self._outlines:
            targets: dict[ImagePiece, int] = {}
            sites = [(site, targets.setdefault(target, len(targets))) for site, target in piece.uses]
            self._outlines[piece] = digest(sites), list(targets)
        return self._outlines[piece]

    def printed(self, root: ImagePiece, bank: bytes) -> Printed:
        # Pieces are numbered as they are met, data and code apart, so that a change to one leaves the other alone.
        numbers = {root: -1}
        data: list[object] = []
        code: list[object] = []
        own_links: list[object] = []
        queue = [(root, own_links)]
        for piece, links in queue:
            sites, targets = self._outline(piece)
            self._links += len(targets)
            links.append(sites)
            for target in targets:
                if target not in numbers:
                    rows = data if target.kind == "variable" else code
                    numbers[target] = len(rows)
                    queue.append((target, []))
                    rows.append((self.identity(target), queue[-1][1]))
                links.append((target.kind, numbers[target]))
        if self._links > MAX_LINKS:
            raise FormatError(f"has kernels that use more than the limit of {MAX_LINKS:,} references between them")
        self.reached.update(numbers)
        usage = root.usage or Resources(size_bytes=root.size_bytes)
        figures = (usage.registers, usage.stack_bytes, usage.spills, usage.shared_bytes, usage.max_threads)
        own = digest((digest(root.body), own_links))
        is_data = root.kind == "variable"
        fingerprint = Fingerprint(
            instructions=b"" if is_data else own,
            constants=digest((own if is_data else None, root.constants, data)),
            resources=digest((figures, root.launch)),
            parameters=digest(root.parameters),
            callees=digest(code),
        )
        indexes_bank = any(piece.indexes_bank for piece in numbers)
        return Printed(root.name, root.kind, usage, fingerprint, root.is_offered, bank, indexes_bank)
