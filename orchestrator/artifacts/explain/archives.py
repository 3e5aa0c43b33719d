"""Explain two archives: their members, then everything around them."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Callable

from orchestrator.artifacts.demangle import demangle
from orchestrator.artifacts.explain.findings import PairFindings, counted, listed
from orchestrator.artifacts.explain.sides import numbered
from orchestrator.artifacts.explain.stamps import mask_name
from orchestrator.artifacts.formats import elf
from orchestrator.artifacts.formats.members import Archive, Member
from orchestrator.artifacts.formats.reading import Data, same_data
from orchestrator.artifacts.pairing import former_names

MemberExplainer = Callable[[Data | None, Data | None], PairFindings]
_Key = tuple[str, int]

_WHEEL_VERSION = re.compile(r"-[0-9][\w.+!]{0,100}(?=\.(?:dist-info|data)/)")
_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")
_RECORD_ROW = re.compile(rb'("?)(.+)\1,(sha256|sha384|sha512)=([\w-]+),([0-9]{1,19})(\r?\n?)')
_FIXES = {
    "zip": "Set SOURCE_DATE_EPOCH for the wheel builder; for zip, touch the files, sort the list and pass -X.",
    "tar": "Pack with tar --sort=name --mtime=@$SOURCE_DATE_EPOCH --owner=0 --group=0 --numeric-owner --format=gnu.",
    "ar": "Pack with ar rcsD, and sort the list of objects.",
    "gzip": "Compress with gzip -n, at the same level.",
}
_FIX_METADATA = "Use the same umask, archiver and compression level."


def explain_archives(old: Archive, new: Archive, explain_member: MemberExplainer) -> PairFindings:
    findings = PairFindings()
    before, after = (
        numbered((_WHEEL_VERSION.sub("", member.name), member) for member in side.members) for side in (old, new)
    )
    former = former_names(*({name for name, _ in side} for side in (before, after)))
    after = {(former.get(name, name), number): member for (name, number), member in after.items()}
    shared = [(member, after[key]) for key, member in before.items() if key in after]
    for key, member in (before | after).items():
        if key not in before or key not in after:
            is_added = key in after
            content = member.read()
            found = explain_member(None, content) if is_added else explain_member(content, None)
            findings.absorb_member(found, member.name)
    if renamed := [(first.name, second.name) for first, second in shared if first.name != second.name]:
        findings.add(
            "content", new.format, f"the version in {counted(len(renamed), 'name')}, {' -> '.join(renamed[0])}"
        )
    records: list[tuple[Member, Member]] = []
    for old_member, new_member in shared:
        found = PairFindings()
        if old_member.kind != new_member.kind:
            found.add("content", "file", f"{old_member.kind} -> {new_member.kind}")
        if old_member.rest != new_member.rest:
            found.add("unexplained", "file", "its header or padding differs in bytes of unknown meaning")
        if not records and _RECORD.fullmatch(old_member.name):
            records.append((old_member, new_member))
            findings.changed_members += [new_member.name] * (not same_data(old_member.read(), new_member.read()))
        else:
            found.absorb(explain_member(old_member.read(), new_member.read()))
        findings.absorb_member(found, new_member.name)
    if [stray for _, stray in old.rest] != [stray for _, stray in new.rest]:
        offset = min(set(old.rest) ^ set(new.rest), default=(0, b""))[0]
        findings.add("unexplained", "outside any member", f"differs at or after offset {offset:#x}")
    if [key for key in before if key in after] != [key for key in after if key in before]:
        findings.add("archive-order", new.format, "the members are in another order", _FIXES.get(new.format))
        if new.format == "ar":
            _explain_link_order(before, after, findings)
    if not findings.is_different:
        for old_member, new_member in records:
            _explain_record(old, old_member, new, new_member, findings)
        if _index(old) != _index(new) or _first_indexed(old) != _first_indexed(new):
            findings.add("unexplained", "symbol index", "lists other symbols, or only one side has it")
    _explain_headers(old, new, shared, findings)
    if not findings.causes:
        # Every member, field and stray byte is equal, which leaves only the way they are encoded.
        findings.add("archive-metadata", new.format, "the same content is packed differently", _FIX_METADATA)
    return findings


def _explain_link_order(old: dict[_Key, Member], new: dict[_Key, Member], findings: PairFindings) -> None:
    """Of the members that define a symbol, a linker takes the first."""
    before, after = _first_definers(old), _first_definers(new)
    if moved := sorted(name for name in before.keys() & after.keys() if before[name] != after[name]):
        shown = listed([f"{demangle(name)} ({before[name][0]} -> {after[name][0]})" for name in moved])
        findings.add("host-code", "ar", f"another member is now the first to define {shown}", _FIXES["ar"])
        findings.host.append(False)


def _first_definers(members: dict[_Key, Member]) -> dict[bytes, _Key]:
    definers: dict[bytes, _Key] = {}
    for key, member in reversed(members.items()):
        if (content := member.read())[:4] == elf.MAGIC:
            definers |= {it.name: key for it in elf.Elf(content).visible_symbols if it.section != elf.UNDEFINED}
    return definers


def _explain_headers(old: Archive, new: Archive, shared: list[tuple[Member, Member]], findings: PairFindings) -> None:
    fix = _FIXES.get(new.format)
    if names := [before.name for before, after in shared if before.mtime != after.mtime]:
        detail = "the stored time" if new.is_stream else f"the time of {counted(len(names), 'member')}: {listed(names)}"
        findings.add("archive-mtime", new.format, detail, fix)
    fields = {
        key for before, after in shared for key in before.metadata if before.metadata[key] != after.metadata.get(key)
    }
    keys = {key for key in old.metadata | new.metadata if old.metadata.get(key) != new.metadata.get(key)}
    fields |= keys - ({"index header"} if names else set())
    if old.format != new.format:
        fields = {f"format ({old.format} -> {new.format})"}
    if fields:
        findings.add(
            "archive-metadata",
            new.format,
            f"differs in {', '.join(sorted(fields))}",
            f"{_FIX_METADATA} {fix or ''}".strip(),
        )


def _index(archive: Archive) -> Counter[tuple[bytes, str]]:
    return Counter((mask_name(symbol), member) for symbol, member in archive.index or ())


def _first_indexed(archive: Archive) -> dict[bytes, str]:
    """The index also covers members that are not ELF, such as bitcode."""
    return {mask_name(symbol): member for symbol, member in reversed(archive.index or [])}


def _explain_record(old: Archive, old_record: Member, new: Archive, new_record: Member, findings: PairFindings) -> None:
    """A wheel's RECORD follows from its other files, but only where it tells the truth about them."""
    old_lines, new_lines = (record.read()[:].splitlines(keepends=True) for record in (old_record, new_record))
    before = _without_true_hashes(old, old_lines, set(new_lines))
    after = _without_true_hashes(new, new_lines, set(old_lines))
    if sorted(before) != sorted(after):
        findings.add("content", new_record.name, "differs by more than the hashes of the files that changed")
    elif before != after:
        findings.add("archive-order", new_record.name, "its lines are in another order", _FIXES["zip"])


def _without_true_hashes(archive: Archive, lines: list[bytes], unchanged: set[bytes]) -> list[bytes]:
    members = {member.name.encode(): member for member in archive.members}
    kept = []
    for line in lines:
        row = None if line in unchanged or len(line) > 1 << 13 else _RECORD_ROW.fullmatch(line)
        if row and (member := members.pop(row[2].replace(b'""', b'"'), None)):
            content = member.read()
            digest = base64.urlsafe_b64encode(hashlib.new(row[3].decode(), content).digest()).rstrip(b"=")
            if (digest, len(content)) == (row[4], int(row[5])):
                line = b"\n".join(row.group(2, 3, 6))
        kept.append(line)
    return kept
