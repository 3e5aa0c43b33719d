"""Reading `matrix.yaml`. Every mistake in it is reported together, before anything starts."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from orchestrator.devices.vendor import Vendor, make_vendor, vendor_names
from orchestrator.engines.seam import HOST_IMAGE
from orchestrator.errors import MatrixError, UsageError
from orchestrator.matrix import select, validation
from orchestrator.matrix.document import (
    MAX_BYTES,
    Mistakes,
    Nothing,
    Table,
    UnreadableError,
    line_of,
    read_document,
    suggest,
)
from orchestrator.matrix.entry import OWN_VARIABLES, Entry, ImageRecipe
from orchestrator.matrix.expand import Expander, with_defaults
from orchestrator.values import Settings, Words

_MAX_MISTAKES = 100


class TopLevel(Settings):
    source: str = Field(".", description="The folder to build, relative to this file.")
    default: Words = Field((), description="Selectors used when none is given. Without it, everything.")
    git: bool | None = Field(None, description="With `false`, the copies of the sources have no `.git`.")
    defaults: dict[str, Any] = Field({}, description="Any entry key. `env` is merged, and the rest is replaced.")
    entries: list[Any] = Field(min_length=1, description="What to build.")
    vendors: dict[str, dict[str, Any]] = Field({}, description="Adds a vendor, or overrides part of a built-in one.")
    runners: dict[str, Words] = Field(
        {}, description="The labels of the CI runners, by vendor or other selector. The first match decides."
    )
    builders: dict[str, Words] = Field(
        {}, description="Like `runners`: the CI runners that build these entries, so that theirs only test them."
    )


@dataclass(frozen=True)
class Matrix:
    file: Path
    source: Path
    entries: tuple[Entry, ...]
    vendors: dict[str, Vendor]
    """Those that it uses or defines."""
    default: tuple[str, ...] = ()
    git: bool | None = None
    runners: dict[str, tuple[str, ...]] = field(default_factory=dict)
    builders: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.file.parent

    def select(self, selectors: Sequence[str] = ()) -> list[Entry]:
        """The entries that any selector matches, in the file's order. Raises UsageError if one matches nothing."""
        found = {word: select.matching(self.entries, word) for word in selectors or self.default or ["all"]}
        if mistakes := [select.unmatched(self.entries, word) for word, entries in found.items() if not entries]:
            raise MatrixError([f"{self.file.name}: {mistake}" for mistake in mistakes])
        names = {entry.name for entries in found.values() for entry in entries}
        return [entry for entry in self.entries if entry.name in names]


def load_matrix(
    path: Path | str = "matrix.yaml", *, folder: Path | None = None, locate: Callable[[Path], Path] = Path
) -> Matrix:
    """Raises MatrixError with every mistake, or UsageError if there is no such file.

    For a matrix out of an old commit, `folder` is where it belongs, and `locate` finds the commit's copy of a path.
    """
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. `samebuild init` writes a matrix; --matrix names one.") from None
    mistakes = Mistakes(str(path))
    with suppress(UnreadableError):
        home = folder / Path(path).name if folder else Path(path).parent.resolve() / Path(path).name
        matrix = _Loader(home, mistakes, locate).load(read_document(content, mistakes))
        if not mistakes.found:
            return matrix
    raise MatrixError(mistakes.messages()[:_MAX_MISTAKES])


class _Loader:
    def __init__(self, file: Path, mistakes: Mistakes, locate: Callable[[Path], Path]) -> None:
        self._file, self._mistakes, self._locate = file, mistakes, locate
        self._vendors: dict[str, Vendor] = {}
        self._broken_vendors: set[str] = set()
        self._lines_by_name: dict[str, int] = {}

    def load(self, document: Table) -> Matrix:
        top = self._top_level(document)
        for name in top.vendors:
            self._define_vendor(name.lower(), document["vendors"][name])
        defaults = document["defaults"] if top.defaults else Table()
        expander = Expander(self._mistakes, self._spell_arch)
        entries: list[Entry] = []
        for index, written in enumerate(top.entries):
            if not isinstance(written, Table):
                self._mistakes.add(line_of(document, ["entries", index]), "an entry must be a mapping of `key: value`")
                continue
            table = with_defaults(written, defaults)
            for values in expander.expand(table):
                if entry := self._entry(values, table):
                    entries.append(entry)
                if len(self._mistakes.found) > _MAX_MISTAKES:
                    raise UnreadableError
        expander.finish()

        source = (self._file.parent / top.source).resolve()
        if not os.path.isdir(self._locate(source)):
            self._mistakes.add(line_of(document, ["source"]), f"`source`: {source} is not a folder")
        if not entries and not self._mistakes.found:
            self._mistakes.add(line_of(document, ["entries"]), "`exclude` leaves no entry")
        for index, selector in enumerate(top.default):
            if entries and not select.matching(entries, selector):
                self._mistakes.add(line_of(document, ["default", index]), select.unmatched(entries, selector))
        for key, selectors in (("runners", top.runners), ("builders", top.builders)):
            for selector in selectors:
                if entries and not select.matching(entries, selector):
                    self._mistakes.add(line_of(document, [key, selector]), select.unmatched(entries, selector))
        return Matrix(
            self._file, source, tuple(entries), self._vendors, top.default, top.git, top.runners, top.builders
        )

    def _top_level(self, document: Table) -> TopLevel:
        """The keys that are sound; the others are reported and left out, so that the rest can still be checked."""
        values = {k: v for k, v in document.items() if not k.startswith(("x-", ".")) and not isinstance(v, Nothing)}
        try:
            return TopLevel.model_validate(values)
        except ValidationError as error:
            validation.report(error, TopLevel, document, self._mistakes)
            bad = {finding["loc"][0] for finding in error.errors()}
        if "entries" in bad:
            raise UnreadableError
        return TopLevel.model_validate({key: value for key, value in values.items() if key not in bad})

    def _define_vendor(self, name: str, overrides: Table) -> None:
        try:
            self._vendors[name] = make_vendor(name, overrides)
        except ValidationError as error:
            self._broken_vendors.add(name)
            validation.report(error, Vendor, overrides, self._mistakes)

    def _entry(self, values: dict[str, Any], table: Table) -> Entry | None:
        """With mistakes, a stand-in that has the right labels, so that selectors can still be checked."""
        vendor = self._vendor(values.get("vendor", "cpu"), table)
        if vendor and (arch := values.get("arch")) and not vendor.accepts_arch(arch):
            self._mistakes.add(table.lines["arch"], _wrong_arch(arch, vendor))
        if isinstance(name := values["name"], str):
            self._check_name(name, table)
        try:
            entry = Entry.model_validate(values)
        except ValidationError as error:
            validation.report(error, Entry, table, self._mistakes, other_keys=["exclude"])
            labels = {key: values[key] for key in ("name", "vendor", "arch", "tags") if key in values}
            with suppress(ValidationError):
                return Entry.model_validate({"image": HOST_IMAGE, **labels})
            return None
        for path, problem in self._contradictions(entry, vendor):
            self._mistakes.add(line_of(table, path.split(".")), problem)
        return entry

    def _vendor(self, name: str, table: Table) -> Vendor | None:
        if name not in self._vendors and name not in self._broken_vendors:
            if name in vendor_names():
                self._vendors[name] = make_vendor(name)
            else:
                known = [*vendor_names(), *self._vendors]
                self._mistakes.add(table.lines["vendor"], f"unknown vendor {name!r}{suggest(name, known)}")
        return self._vendors.get(name)

    def _spell_arch(self, vendor_name: str, arch: str) -> str:
        """In lower case, if that is how the vendor spells it."""
        if arch.islower() or not (vendor_name in self._vendors or vendor_name in vendor_names()):
            return arch
        vendor = self._vendors.get(vendor_name) or make_vendor(vendor_name)
        return arch.lower() if not vendor.accepts_arch(arch) and vendor.accepts_arch(arch.lower()) else arch

    def _check_name(self, name: str, table: Table) -> None:
        line = line_of(table, ["name"])
        if not name.strip() or any(character < " " for character in name) or len(name) > 200:
            self._mistakes.add(line, f"{name[:60]!r} is no name; it needs 1 to 200 characters, on one line")
        elif name not in self._lines_by_name:
            self._lines_by_name[name] = table.line
        elif (first := self._lines_by_name[name]) == table.line:
            self._mistakes.add(line, f"several combinations are named {name!r}; put each list's ${{{{ }}}} in `name`")
        else:
            self._mistakes.add(line, f"duplicate name {name!r}, first on line {first}; give each entry its own `name`")

    def _contradictions(self, entry: Entry, vendor: Vendor | None) -> list[tuple[str, str]]:
        """Keys that are each well formed, but cannot work."""
        folder = self._file.parent
        found = []
        if not entry.scripts and not entry.test:
            found.append(("", "this entry does nothing; give it a `build` or a `test`"))
        if entry.device_count and vendor and not vendor.has_devices:
            found.append(("gpu", f"`gpu` needs a vendor with devices, not {entry.vendor!r}; set `vendor`"))
        if entry.gpu and entry.gpu.ids and len(set(entry.gpu.ids)) < entry.device_count:
            found.append(("gpu.ids", f"`gpu.ids` names fewer than the {entry.device_count} devices that it needs"))
        if entry.checks and not entry.artifacts:
            found.append(("checks", "`checks` looks at artifacts; name some in `artifacts`"))
        if entry.image == HOST_IMAGE:
            found += [(k, f"`{k}` needs an image, not `host`") for k in ("user", "platform") if getattr(entry, k)]
        if isinstance(recipe := entry.image, ImageRecipe):
            if not os.path.isfile(self._locate(folder / recipe.dockerfile)):
                found.append(("image.dockerfile", f"there is no file {recipe.dockerfile!r} beside the matrix"))
            if recipe.context and not os.path.isdir(self._locate(folder / recipe.context)):
                found.append(("image.context", f"there is no folder {recipe.context!r} beside the matrix"))
        suites_env = [name for suite in entry.test.values() for name in suite.env]
        for name in (*entry.env, *suites_env, *entry.secret_names):
            if name in OWN_VARIABLES:
                found.append((f"env.{name}", f"samebuild sets {name} itself; choose another name"))
        for name in entry.secret_names:
            if name in (*entry.env, *suites_env):
                found.append((f"env.{name}", f"{name} is in both `env` and `secrets`; keep one"))
        return found


def _wrong_arch(arch: str, vendor: Vendor) -> str:
    others = [name for name in vendor_names() if (other := make_vendor(name)).has_devices and other.accepts_arch(arch)]
    example = f"; it is spelt like {vendor.arch_example}" if vendor.arch_example else ""
    return (
        f"{arch!r} is not an arch of {vendor.name}{example}"
        + f"; did you mean `vendor: {' or '.join(others)}`?" * bool(others)
    )
