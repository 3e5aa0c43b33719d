"""The stamps that toolchains leave in names and strings, and the fix for each."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from orchestrator.artifacts.explain.findings import PairFindings, quoted
from orchestrator.artifacts.origins import BuildOrigin

FIX_TIME = "Set SOURCE_DATE_EPOCH to a constant, or drop __DATE__ and __TIME__."
FIX_PATH = "Build at the same path, or compile with -ffile-prefix-map=$PWD=. (after -Xcompiler for nvcc)."
FIX_DEVICE_PATH = "Build at the same absolute path: nvcc records it in device code, whatever -ffile-prefix-map says."
FIX_MTIME = "Give the sources a fixed mtime (touch -d): -lineinfo and -G record it, whatever SOURCE_DATE_EPOCH says."
FIX_IDENT = "Use the same compiler and flags: pin the image by digest."
FIX_DEBUG = "Use the same -g flags and strip both or neither. Moving lines in a source also changes debug info."
FIX_TEMP_NAME = "Strip the file: the name of the compiler's temporary file is only in the symbol table."
_FIX_NVCC_TEMP_NAME = "Pass --objdir-as-tempdir to nvcc -c, or --keep to an nvcc that also links."
_FIX_SEED = "Pass --frandom-seed to nvcc 13 with another value for each object, or give the file an external symbol."
_FIX_HIP_ID = "Build at the same path with the same flags, or pass -cuid with another value for each object."

MAX_STRING_BYTES = 1 << 14
_SHOWN_WHOLE_BYTES = 100

_UNIT = rb"_[0-9]{1,3}_\w{1,255}?_(?:cu|cc|cpp|cxx|c)_"
_UNIT_MARKS = re.compile(rb"_c(?:u|c|pp|xx)?_|__hip_|\.intern\.|\.static\.|tmpxft_")
# A mangled name states the length of each part, and a process id has no fixed length.
_LENGTH_OF_UNIT = re.compile(rb"[0-9]{1,4}(?=_GLOBAL__N_|_INTERNAL_|__device_stub_)|(?<=__nv_static_)[0-9]{1,4}")
_MONTH = rb"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_TIME = rb"[0-2][0-9]:[0-5][0-9]:[0-6][0-9]"
# A folder's name may hold spaces, but not what begins another word of a command.
_SOURCE_PATH = re.compile(
    rb"""(/(?:(?! [-/])[^\0-\x1f"':;=%|&<>$]){0,512}/|(?:[\w.+-]{1,128}/){0,32})"""
    rb"(?=[\w\x80-\xff+-][\w\x80-\xff.+-]{0,128}\.(?:c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|hip|inl|tcc|f90|rs|pyx)"
    rb"(?::[0-9]{1,9}){0,2}\Z)"
)
_BANNER = re.compile(rb"\b(?:buil[dt]|compiled)\b", re.IGNORECASE)
_TIME_LAYOUTS = ("%b %d %Y", "%H:%M:%S", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S", "%a %b %d %H:%M:%S %Y")
# The last byte of a number can pass for a letter, as it does in floats from 0.125 to 8.
_NOT_TEXT = re.compile(".*[\x01-\x08\x0e-\x1a\udc80-\udcff][>?@]?", re.DOTALL)

Origins = tuple[BuildOrigin, BuildOrigin] | None
"""Those of the old and the new build, if the files come from runs."""


class Stamp(NamedTuple):
    cause: str
    what: str
    pattern: re.Pattern[bytes]
    fix: str


_PROCESS_ID = Stamp(
    "temp-name",
    "nvcc's random id for a file without external symbols",
    re.compile(rb"(?:(?<=_cu_)|(?<=_cc_)|(?<=_cpp_))[0-9a-f]{8}_[0-9]{1,12}"),
    _FIX_SEED,
)
_NAME_STAMPS = (
    Stamp(
        "temp-name",
        "nvcc's temporary file",
        re.compile(rb"tmpxft_[0-9a-f]{8}_[0-9a-f]{8}(?:-[0-9]{1,4})?"),
        _FIX_NVCC_TEMP_NAME,
    ),
    _PROCESS_ID,
    Stamp(
        "build-path",
        "nvcc's hash of the source path",
        re.compile(rb"(?<=_)[0-9a-f]{8}(?=%b)" % _UNIT),
        FIX_DEVICE_PATH,
    ),
    Stamp(
        "build-path",
        "HIP's hash of the path and command line",
        re.compile(
            rb"(?:(?<=__hip_cuid_)|(?<=__hip_fatbin_)|(?<=_gpubin_handle_)|(?<=\.intern\.)|(?<=\.static\.))[0-9a-f]{12,16}"
        ),
        _FIX_HIP_ID,
    ),
)
_TIME_STAMP = Stamp(
    "timestamp",
    "a date or time",
    re.compile(
        rb"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) %b [ 0-3][0-9] %b (?:[A-Z]{3,4} )?[12][0-9]{3}" % (_MONTH, _TIME)
        + rb"|%b [ 0-3][0-9] [12][0-9]{3}(?![0-9])" % _MONTH
        + rb"|[12][0-9]{3}-[01][0-9]-[0-3][0-9][T ]%b" % _TIME
        + rb"|(?<![0-9:])%b(?![0-9]|:[0-9a-fA-F])" % _TIME
    ),
    FIX_TIME,
)
_PATH_STAMP = Stamp("build-path", "a source file's folder", re.compile(rb"\A" + _SOURCE_PATH.pattern), FIX_PATH)


@lru_cache(maxsize=1 << 14)
def mask_name(name: bytes) -> bytes:
    """The name without its stamps, by which symbols and sections of two builds are paired."""
    if not _UNIT_MARKS.search(name):
        return name
    for stamp in _NAME_STAMPS:
        name = _mask(stamp, name)
    return name


def has_stamped_names(table: bytes) -> bool:
    """A quick test of a whole string table. False means that `mask_name` would change no name in it."""
    return bool(_UNIT_MARKS.search(table))


def text_at_end(data: bytes) -> bytes:
    """What can be the start of a string that goes on after these bytes."""
    decoded = data.rpartition(b"\0")[2].decode(errors="surrogateescape")
    # A character that the end cuts in two is still text.
    junk = _NOT_TEXT.match(re.sub("[\udcc2-\udcf4][\udc80-\udcbf]{0,2}$", "", decoded))
    return decoded[junk.end() if junk else 0 :].encode(errors="surrogateescape")


def stamps_between(old: bytes, new: bytes, origins: Origins) -> list[Stamp] | None:
    """The stamps that account for every difference between two whole strings, or None if they do not."""
    found, old, new = _name_stamps(old, new)
    old_times, new_times = _TIME_STAMP.pattern.findall(old), _TIME_STAMP.pattern.findall(new)
    if old_times != new_times:
        if origins:
            moved = (times for times in zip(old_times, new_times, strict=False) if times[0] != times[1])
            if not all(all(map(_is_time_of, times, origins)) for times in moved):
                return None
        elif (rest := _TIME_STAMP.pattern.sub(b"", old)).strip(b" ,") and not _BANNER.search(rest):
            return None
        found.append(_TIME_STAMP)
        old, new = _mask(_TIME_STAMP, old), _mask(_TIME_STAMP, new)
    if old == new:
        return found
    if origins:
        is_same = _mask_folder(old, origins[0]) == _mask_folder(new, origins[1])
    else:
        before, after = _SOURCE_PATH.match(old), _SOURCE_PATH.match(new)
        is_same = bool(before and after and _are_build_folders(before[1], after[1]))
        is_same = is_same and _mask(_PATH_STAMP, old) == _mask(_PATH_STAMP, new)
    return [*found, _PATH_STAMP] if is_same else None


def likely_fix(old: bytes, new: bytes) -> str | None:
    """For strings that count as different, though a time or a folder in them may be the build's."""
    if mask_name(old) == mask_name(new):
        return next((stamp.fix for stamp in _name_stamps(old, new)[0]), None)
    if _mask(_TIME_STAMP, old) == _mask(_TIME_STAMP, new):
        return f"If this is the time of the build: {FIX_TIME}"
    masked = (re.sub(rb"(?<![\w:/.])/[^ ]*/", b"", string) for string in (old, new))
    return f"If this is the build's folder: {FIX_PATH}" if next(masked) == next(masked) else None


def report_strings(findings: PairFindings, where: str, old: bytes, new: bytes, origins: Origins) -> bool:
    """If only stamps tell two strings apart, add them to the findings and say so."""
    stamps = stamps_between(old, new, origins)
    _report(findings, where, old, new, stamps or [])
    return stamps is not None


def report_name(findings: PairFindings, where: str, old: bytes, new: bytes) -> bool:
    """The same for the stamps that compilers put in names."""
    stamps, before, after = _name_stamps(old, new)
    _report(findings, where, old, new, stamps if before == after else [])
    return before == after


def _name_stamps(old: bytes, new: bytes) -> tuple[list[Stamp], bytes, bytes]:
    """Those that differ, and the two strings without them."""
    found = []
    for stamp in _NAME_STAMPS:
        if old != new and stamp.pattern.findall(old) != stamp.pattern.findall(new):
            found.append(stamp)
            old, new = _mask(stamp, old), _mask(stamp, new)
    return found, old, new


def _is_time_of(string: bytes, origin: BuildOrigin) -> bool:
    words = [word for word in string.decode().split() if not (word.isalpha() and word.isupper())]
    for layout in _TIME_LAYOUTS:
        with suppress(ValueError):
            first = datetime.strptime(" ".join(words), layout)
            last = first + timedelta(seconds=1 if "%H" in layout else 86400) - timedelta(microseconds=1)
            return origin.had_time(first, last, any_day="%Y" not in layout)
    return False


def _report(findings: PairFindings, where: str, old: bytes, new: bytes, stamps: list[Stamp]) -> None:
    for stamp in stamps:
        shown = (old, new)
        if len(old) > _SHOWN_WHOLE_BYTES or not old.isascii():
            values = zip(stamp.pattern.findall(old), stamp.pattern.findall(new), strict=False)
            shown = next((both for both in values if both[0] != both[1]), shown)
        findings.add(stamp.cause, where, f"{stamp.what}, {quoted(*shown)}", stamp.fix)


def report_names(findings: PairFindings, where: str, old: Iterable[bytes], new: Iterable[bytes]) -> None:
    """Add the stamps in the names that two sides spell differently."""
    old_names, new_names = set(old), set(new)
    spellings = {mask_name(name): name for name in sorted(old_names - new_names)}
    reported: set[Stamp] = set()
    for name in sorted(new_names - old_names):
        old_name = spellings.get(mask_name(name))
        if old_name and not reported.issuperset(stamps := _name_stamps(old_name, name)[0]):
            reported |= set(stamps)
            report_name(findings, where, old_name, name)


class StringPairing(NamedTuple):
    paired: list[tuple[bytes, bytes]]
    only_old: list[bytes]
    only_new: list[bytes]


def pair_strings(
    findings: PairFindings, where: str, old: Iterable[bytes], new: Iterable[bytes], origins: Origins
) -> StringPairing:
    """Among the strings that only one side has, pair those that only stamps tell apart, and add the stamps."""
    old_strings, new_strings = set(old), set(new)
    unpaired: dict[bytes, list[bytes]] = {}
    for string in sorted(old_strings - new_strings):
        unpaired.setdefault(_mask_string(string, origins and origins[0]), []).append(string)
    paired, only_new = [], []
    for string in sorted(new_strings - old_strings, reverse=True):
        candidates = unpaired.get(_mask_string(string, origins and origins[1]))
        if candidates and report_strings(findings, where, candidates[-1], string, origins):
            paired.append((candidates.pop(), string))
        else:
            only_new.append(string)
    return StringPairing(paired, [string for strings in unpaired.values() for string in strings], only_new[::-1])


def _mask_string(string: bytes, origin: BuildOrigin | None) -> bytes:
    string = mask_name(string)
    if b":" in string or b" " in string:
        string = _mask(_TIME_STAMP, string)
    if origin:
        return _mask_folder(string, origin)
    return _mask(_PATH_STAMP, string) if b"." in string else string


def _mask_folder(string: bytes, origin: BuildOrigin) -> bytes:
    folder = re.escape(origin.source_path.encode())
    return re.sub(rb"(?:(?<![\w/.~+-])|(?<=-[IL]))%b(?![\w.~+-])" % folder, b"<build-path>", string)


def _mask(stamp: Stamp, string: bytes) -> bytes:
    masked, count = stamp.pattern.subn(b"<%b>" % stamp.cause.encode(), string)
    return _LENGTH_OF_UNIT.sub(b"", masked) if count and stamp is _PROCESS_ID else masked


def _are_build_folders(old: bytes, new: bytes) -> bool:
    """`a/x.h` against `b/x.h` is another file; `/a/x.h` against `/b/x.h` or `./x.h` is another checkout."""
    return old == new or old.startswith((b"/", b"../")) or new.startswith((b"/", b"../"))
