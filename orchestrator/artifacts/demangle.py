"""Readable C++ names, from the C++ runtime that the host already has."""

import ctypes
import re
from collections import Counter
from collections.abc import Callable
from functools import cache, lru_cache

from orchestrator.artifacts.formats.reading import text

# The runtime's demangler recurses on the C stack, and itself gives up at about this length.
_MAX_MANGLED_BYTES = 1024
# Each part that a name refers back to twice can double the length of the result.
_MAX_REPEATED_PARTS = 18
_BACK_REFERENCE = re.compile(rb"[ST][0-9A-Z]{0,3}_")
_MANGLED_START = re.compile(r"_ZN?L?")
_LENGTH = re.compile(r"[1-9][0-9]{0,3}")
_NVCC_STATIC_PREFIX = re.compile(rb"__nv_static_([0-9]{1,4})_")


@lru_cache(maxsize=1 << 14)
def demangle(name: bytes) -> str:
    """The name as it is, if it is not a mangled one or the host has no libstdc++."""
    if prefix := _NVCC_STATIC_PREFIX.match(name):
        name = name[prefix.end() + int(prefix[1]) + 1 :] or name
    if name.startswith(b"_Z") and _is_affordable(name) and (demangler := _demangler()):
        return text(demangler(name) or name)
    return text(name)


def short_names(name: str) -> list[str]:
    """`void ns::f<int>(int)` is also `ns::f<int>(int)`, `ns::f<int>` and `ns::f`. Empty if it has no parameters."""
    name = name.replace("(anonymous namespace)", "{anonymous}")
    depth = start = 0
    for mark in re.finditer(r"[<>( ]", name):
        depth += {"<": 1, ">": -1}.get(mark[0], 0)
        if depth == 0 and mark[0] == " ":
            start = mark.end()
        elif depth == 0 and mark[0] == "(":
            qualified = name[start : mark.start()]
            return [name[start:], qualified, re.sub(r"\[abi:\w+\]|<.*>$", "", qualified)]
    return []


def template_of(name: str) -> str:
    """The name that all instantiations and overloads share."""
    if shorter := short_names(name):
        return shorter[-1]
    # A name too long to demangle still begins with its parts, each after its length.
    parts, position = [], len(start[0]) if (start := _MANGLED_START.match(name)) else len(name)
    while length := _LENGTH.match(name, position):
        position = length.end() + int(length[0])
        parts.append(name[length.end() : position])
    return "::".join(parts) or name


def can_demangle() -> bool:
    return _demangler() is not None


def _is_affordable(name: bytes) -> bool:
    if len(name) > _MAX_MANGLED_BYTES:
        return False
    if name.count(b"_") <= 2 * _MAX_REPEATED_PARTS:
        return True
    return sum(count > 1 for count in Counter(_BACK_REFERENCE.findall(name)).values()) <= _MAX_REPEATED_PARTS


@cache
def _demangler() -> Callable[[bytes], bytes | None] | None:
    try:
        cxa_demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return None
    cxa_demangle.argtypes = [ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p]
    cxa_demangle.restype = ctypes.c_void_p
    free = ctypes.CDLL(None).free
    free.argtypes = [ctypes.c_void_p]
    free.restype = None

    def call(name: bytes) -> bytes | None:
        pointer = cxa_demangle(name, None, None, None)
        try:
            return ctypes.string_at(pointer) if pointer else None
        finally:
            free(pointer)

    return call
