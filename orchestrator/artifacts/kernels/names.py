"""Names of device symbols, without what the compiler made up."""

import re

_UNIT_MARK = re.compile(rb"_GLOBAL__N__|_INTERNAL_")
_UNIT = re.compile(rb"(?:[0-9a-f]{8}_)?([0-9]{1,3})_")
_NVCC_STATIC = re.compile(rb"__nv_static_([0-9]{1,4})_")
_HIP_UNIT = re.compile(rb"\.(?:intern|static)\.[0-9a-f]{1,16}$")
_LIBRARY_NAMESPACE = re.compile(rb"([0-9]{2})(CUB|THRUST|_V)_[0-9]{6}_")
_LABEL = re.compile(rb"[$.]|^__(?:unnamed_|hip_cuid_|cudart_|const_)")


def plain_name(name: bytes) -> bytes:
    """The name, or a text that holds names, without what another file name or toolkit would change in it.

    nvcc and HIP add the source file to what is local to it. CUB and Thrust add their version and the list of archs.
    """
    if b"_GLOBAL__N__" in name or b"_INTERNAL_" in name:
        name = _without_namespace_ids(name)
    if b"CUB_" in name or b"THRUST_" in name or b"_V_" in name:
        name = _without_library_versions(name)
    if b"__nv_static_" in name:
        head, *rest = _NVCC_STATIC.split(name)
        name = head + b"".join(tail[int(length) + 1 :] for length, tail in zip(rest[::2], rest[1::2], strict=True))
    return _HIP_UNIT.sub(b"", name) if b"." in name[-25:] else name


def is_label(name: bytes) -> bool:
    """Whether data has its name from the compiler, as a string does. Such data is known by its content alone."""
    return bool(_LABEL.search(plain_name(name)))


def _without_library_versions(name: bytes) -> bytes:
    parts, done = [], 0
    for mark in _LIBRARY_NAMESPACE.finditer(name):
        parts += [name[done : mark.start()], b"%d%b_NS" % (len(mark[2]) + 3, mark[2])]
        done = mark.end(1) + int(mark[1])
    return b"".join([*parts, name[done:]])


def _without_namespace_ids(name: bytes) -> bytes:
    parts, done = [], 0
    for mark in _UNIT_MARK.finditer(name):
        start = mark.start()
        unit = _UNIT.match(name, mark.end())
        # The id follows its length, which follows a name that may itself end in digits.
        for digits in (name[max(start - count, done) : start] for count in (2, 3)):
            if unit and digits.isdigit() and int(digits) >= unit.end() - start + int(unit[1]):
                parts += [name[done : start - len(digits)], b"12_GLOBAL__N_1"]
                done = start + int(digits)
                break
    return b"".join([*parts, name[done:]])
