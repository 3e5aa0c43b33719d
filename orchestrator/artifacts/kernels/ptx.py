"""PTX, which is text: its functions and variables, without comments, line numbers and the compiler's numbering."""

import codecs
import math
import re

from orchestrator.artifacts.formats.reading import text
from orchestrator.artifacts.kernels.names import is_label, plain_name
from orchestrator.artifacts.kernels.pieces import ImagePiece, Program
from orchestrator.artifacts.verdicts import Resources

HARMLESS_OPTIONS = (b"-v", b"--verbose", b"--generate-line-info", b"-lineinfo")
_VERSION = re.compile(rb"\.version[ \t]+([0-9]{1,3}\.[0-9]{1,3})")

# Every pattern that runs over the whole text begins with plain characters, which makes it many times as fast.
_NOTES = (
    (b".file", re.compile(rb'\.file[ \t]+[0-9]+[ \t]+"[^\n]*')),
    (b"//", re.compile(rb"//[^\n]*")),
    (b".debug_", re.compile(rb"\.section[ \t]+\.debug_\w+\s*\{[^{}]*\}")),
    (b".file", re.compile(rb"\.loc[ \t][^\n;]*")),
    (b".file", re.compile(rb"\$L__(?:tmp|func_begin|func_end)[0-9]+:")),
)
_FUNCTION = re.compile(
    rb"\.(entry|func)\s+(?:\.attribute\([^\n]{0,200}?\)\)\s*)?(?:\([^()]{0,1000}\)\s*)?([\w$]+)", re.ASCII
)
_LINKAGE = re.compile(rb"(?:\.(?:visible|weak|extern|common)\s+)*$")
_BYTES = re.compile(rb"\s*\{([0-9, ]{1,20000})\}\s*")
_HEADER = re.compile(rb"\.(?:version|target|address_size)[^\n]*")
# Labels and local arrays carry their function's place in the file, and prototypes their call's.
_FUNCTION_NUMBERS = (re.compile(rb"(\$L__BB)[0-9]+_"), re.compile(rb"(__local_depot)[0-9]+"))
_RUNNING_NUMBER = re.compile(rb"(prototype_|\$L_brx_)[0-9]+")
_THREADS = re.compile(rb"\.(?:maxntid|reqntid)([0-9, \t]{1,40})")
_NAME_TAIL = re.compile(rb"[\w$]*")
_BEFORE_NAME = b" \t\n,([{="
_MAX_STARTS = 64
_SPACE = b" \t\r\n\0"


def read_ptx(ptx: bytes, options: bytes) -> Program:
    """`options` are those with which the driver will compile it."""
    ptx = ptx.removeprefix(codecs.BOM_UTF8).replace(b"\r", b"")
    version = _VERSION.search(ptx)
    marks = {mark for mark in {mark for mark, _ in _NOTES} if mark in ptx}
    for pattern in (pattern for mark, pattern in _NOTES if mark in marks):
        ptx = pattern.sub(b"", ptx)
    functions, between = _split(ptx)
    target = [line.split() for line in _HEADER.findall(between) if not line.startswith(b".version")]
    setting = target, [option for option in options.split() if option not in HARMLESS_OPTIONS]
    pieces = [*functions, *_variables(_HEADER.sub(b"", between))]
    by_name = {piece.name: piece for piece in pieces if piece.name}
    starts = {re.escape(name[:2]) for name in by_name}
    # Looking for the first letters of the few names is far quicker than looking at every word.
    name_start = re.compile(b"|".join(sorted(starts)) if 0 < len(starts) < _MAX_STARTS else rb"[A-Za-z_$][\w$]*")
    for piece in pieces:
        piece.body = _with_links(piece, by_name, name_start)
        if piece.kind != "variable":
            _describe(piece, setting)
    return Program(pieces, ptx_version=text(version[1]) if version else None, has_line_info=b".file" in marks)


def _split(ptx: bytes) -> tuple[list[ImagePiece], bytes]:
    """The functions that have a body, and all other text but the declarations of functions."""
    starts = sorted(match.start() for word in (rb"\.entry\s", rb"\.func\s") for match in re.finditer(word, ptx))
    functions, between, done = [], [], 0
    for start, limit in zip(starts, [*starts[1:], len(ptx)], strict=False):
        if not (match := _FUNCTION.match(ptx, start, limit)):
            continue
        linkage = _LINKAGE.search(ptx, max(done, start - 40), start)
        assert linkage, "it matches nothing too"
        between.append(ptx[done : linkage.start()])
        body, semicolon = ptx.find(b"{", start, limit), ptx.find(b";", start, limit)
        if semicolon >= 0 and not 0 <= body < semicolon and b".pragma" not in ptx[start:semicolon]:
            done = semicolon + 1
            continue
        # A variable that follows ends in `};`.
        done = limit
        while (done := ptx.rfind(b"}", start, done)) > 0 and ptx[done + 1 : done + 2] in (b";", b"}", b","):
            pass
        done = done + 1 if done > 0 else limit
        piece = ImagePiece(match[2], "kernel" if match[1] == b"entry" else "function", done - linkage.start())
        piece.body = ptx[start : match.start(2)] + ptx[match.end() : done].replace(match[2] + b"_param_", b"%param")
        piece.is_offered = b".visible" in linkage[0]
        functions.append(piece)
    return functions, b"\n".join([*between, ptx[done:]])


def _variables(declarations: bytes) -> list[ImagePiece]:
    """A statement that is not understood becomes a label."""
    pieces = []
    for statement in filter(None, (each.strip(_SPACE) for each in declarations.split(b";"))):
        head, _, value = statement.partition(b"=")
        *kinds, last = head.split() or [b""]
        name, bracket, count = last.partition(b"[")
        if not (kinds and all(it.startswith(b".") or it.isdigit() for it in kinds) and _NAME_TAIL.fullmatch(name)):
            pieces.append(ImagePiece(b"", "variable", len(statement), statement.translate(None, _SPACE), is_label=True))
            continue
        piece = ImagePiece(name, "variable", len(statement), b"=" + value, is_label=is_label(name))
        piece.is_offered = b".visible" in kinds
        piece.constants = [kind for kind in kinds if kind not in (b".visible", b".weak")], bracket + count
        numbers = _BYTES.fullmatch(value) if piece.is_label else None
        values = [int(each[:4]) for each in numbers[1].replace(b",", b" ").split()] if numbers else []
        if values and max(values) < 256:
            # A string is spelt as numbers, mostly without the zero that ends it.
            piece.body = bytes(values).rstrip(b"\0") + b"\0"
        elif not value:
            piece.body = b""
        pieces.append(piece)
    return pieces


def _with_links(piece: ImagePiece, by_name: dict[bytes, ImagePiece], name_start: re.Pattern[bytes]) -> bytes:
    """The body without the names of other pieces, which become its links."""
    body, parts, done = piece.body, [], 0
    if piece.kind == "variable" and not body.startswith(b"="):
        return body
    for match in name_start.finditer(body):
        start = match.start()
        if body[start - 1] in _BEFORE_NAME and (tail := _NAME_TAIL.match(body, start)) and tail[0] in by_name:
            piece.uses.append((None, by_name[tail[0]]))
            parts += [body[done:start], b"%link"]
            done = tail.end()
    return plain_name(b"".join([*parts, body[done:]]))


def _describe(piece: ImagePiece, setting: object) -> None:
    head, _, body = piece.body.partition(b"{")
    parameters, _, directives = head.rpartition(b")")
    for pattern in _FUNCTION_NUMBERS:
        if number := pattern.search(body):
            body = body.replace(number[0], number[1])
    if b"prototype_" in body or b"$L_brx_" in body:
        seen: dict[bytes, int] = {}
        body = _RUNNING_NUMBER.sub(lambda match: b"%b%d" % (match[1], seen.setdefault(match[0], len(seen))), body)
    piece.source, piece.body = body, body.translate(None, _SPACE)
    piece.parameters = parameters.translate(None, _SPACE)
    piece.launch = directives.translate(None, _SPACE), setting
    if piece.kind == "function":
        piece.constants = piece.parameters
    bound = _THREADS.search(directives)
    threads = math.prod(map(int, bound[1].replace(b",", b" ").split())) if bound else None
    piece.usage = Resources(size_bytes=piece.size_bytes, max_threads=threads)
