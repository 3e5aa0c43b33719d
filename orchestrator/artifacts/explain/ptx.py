"""PTX, which is text, compared line by line."""

import re

from orchestrator.artifacts.explain.findings import PairFindings, quoted
from orchestrator.artifacts.explain.stamps import (
    FIX_DEBUG,
    FIX_DEVICE_PATH,
    FIX_IDENT,
    FIX_MTIME,
    Origins,
    mask_name,
    report_name,
    report_strings,
)

LINE_INFO_DETAIL = "only the {} side has line info, as from -lineinfo or -G"
_DEBUG_SECTION = re.compile(rb"^[ \t]*\.section[ \t]+\.debug_\w+\s*\{[^{}]*\}", re.MULTILINE)
_LINE_NUMBER = re.compile(rb"^(?:[ \t]*\.loc[ \t][^\n;]*|\$L__(?:tmp|func_begin|func_end)[0-9]+:|)\n", re.MULTILINE)
_FILE = re.compile(rb'^[ \t]*\.file[ \t]+[0-9]+[ \t]+"([^"\n]*)"([0-9, ]*)\n', re.MULTILINE)
_COMMENT = re.compile(rb"^[ \t]*//[^\n]*\n", re.MULTILINE)
_BYTE_ARRAY = re.compile(rb"(\.global \.align 1 \.b8 [\w$]+)\[([0-9]{1,9})\] = \{([0-9, ]{1,80000})\};")


def explain_ptx(old: bytes, new: bytes, origins: Origins) -> PairFindings:
    findings = PairFindings()
    old_files, new_files = _FILE.findall(old), _FILE.findall(new)
    for (old_path, old_time), (new_path, new_time) in zip(old_files, new_files, strict=False):
        if old_path != new_path:
            findings.add("build-path", "PTX", f"a source file, {quoted(old_path, new_path)}", FIX_DEVICE_PATH)
        elif old_time.split(b",")[:2] != new_time.split(b",")[:2]:
            findings.add("timestamp", "PTX", "the mtime of a source file", FIX_MTIME)
    old_lines, new_lines = _without_notes(old).split(b"\n"), _without_notes(new).split(b"\n")
    if len(old_lines) != len(new_lines):
        findings.add("device-code", "PTX", f"{len(old_lines)} -> {len(new_lines)} lines")
        return findings
    stamps = PairFindings()
    for before, after in zip(old_lines, new_lines, strict=True):
        if before == after or (stamps.causes and mask_name(before) == mask_name(after)):
            continue
        if not report_name(stamps, "PTX", before, after) and not _report_array(findings, before, after, origins):
            findings.add("device-code", "PTX", quoted(before.strip(), after.strip()))
            break
    findings.absorb(stamps)
    if bool(old_files) != bool(new_files):
        findings.add("debug-info", "PTX", LINE_INFO_DETAIL.format("new" if new_files else "old"), FIX_DEBUG)
    elif not findings.causes and _COMMENT.findall(old) != _COMMENT.findall(new):
        findings.add("compiler-ident", "PTX", "its comments, which name the compiler, differ", FIX_IDENT)
    elif not findings.causes:
        findings.add("debug-info", "PTX", "line numbers or debug info differ", FIX_DEBUG)
    return findings


def _without_notes(ptx: bytes) -> bytes:
    for pattern in (_COMMENT, _FILE, _DEBUG_SECTION, _LINE_NUMBER):
        ptx = pattern.sub(b"", ptx)
    return ptx.rstrip(b"\0")


def _report_array(findings: PairFindings, old: bytes, new: bytes, origins: Origins) -> bool:
    """PTX spells a string such as __FILE__ as decimal bytes, and leaves out the zeros that end it."""
    strings = []
    for line in (old, new):
        match = _BYTE_ARRAY.fullmatch(line)
        values = [int(value[:4]) for value in match[3].replace(b",", b" ").split()] if match else []
        if not match or max(values, default=256) > 255:
            return False
        strings.append(b"%b %d\0%b" % (match[1], int(match[2]) - len(values), bytes(values)))
    (old_head, _, before), (new_head, _, after) = (string.partition(b"\0") for string in strings)
    return old_head == new_head and before != after and report_strings(findings, "PTX", before, after, origins)
