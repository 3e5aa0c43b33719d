"""The `checks` of a matrix entry, and the patterns and counts that they are written in."""

import fnmatch
import operator
import re
from collections.abc import Callable
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from orchestrator.values import Bytes, Settings, Text, Words

_REGEX_PREFIX = "re:"
_COUNT = re.compile(r"(>=|<=|>|<|==?)? *([0-9]{1,12})")
_OPERATORS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FAMILIES = ("GLIBC", "GLIBCXX", "CXXABI", "GCC", "GOMP", "OMP", "GFORTRAN", "LIBATOMIC", "ZLIB", "PTX")
_SELECTORS = ("name", "artifact", "member")


def matcher(pattern: str) -> Callable[[str], object]:
    """A glob matches a whole name; after `re:`, a regular expression matches anywhere in it."""
    if pattern.startswith(_REGEX_PREFIX):
        return re.compile(pattern.removeprefix(_REGEX_PREFIX)).search
    return re.compile(fnmatch.translate(pattern)).match


def count_holds(wanted: str, found: int) -> bool:
    """Whether `found` is as `52` or `>= 52` asks. Raises ValueError for any other text."""
    match = _COUNT.fullmatch(wanted.strip())
    if not match:
        raise ValueError(f"{wanted!r} is not a count; write it like 52 or '>= 52'")
    return bool(_OPERATORS.get(match[1], operator.eq)(found, int(match[2])))


def _valid_pattern(pattern: str) -> str:
    if not pattern.removeprefix(_REGEX_PREFIX).strip():
        raise ValueError("a pattern is empty; write * to match everything")
    try:
        matcher(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    return pattern


def valid_patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(_valid_pattern, patterns))


def _valid_count(wanted: str) -> str:
    count_holds(wanted, 0)
    return wanted


def _valid_family(name: str) -> str:
    """A misspelt family would be needed by no file, and so could never fail."""
    if name.strip().upper() not in _FAMILIES:
        raise ValueError(f"{name!r} is no family of versions; write one of {', '.join(_FAMILIES)}")
    return name.strip().upper()


def _valid_version(version: str) -> str:
    if not re.fullmatch(r"[0-9]{1,9}(?:\.[0-9]{1,9})*", version.strip()):
        raise ValueError(f"{version!r} is not a version; write it like 2.28 or 3.4.25")
    return version.strip()


def _hex_digits(length: int) -> AfterValidator:
    def validate(text: str) -> str:
        if not re.fullmatch(f"[0-9a-fA-F]{{{length}}}", text):
            raise ValueError(f"{text!r} is not {length} hexadecimal digits")
        return text.lower()

    return AfterValidator(validate)


Pattern = Annotated[Text, AfterValidator(_valid_pattern)]
Patterns = Annotated[Words, AfterValidator(valid_patterns)]
Count = Annotated[
    str, BeforeValidator(str), AfterValidator(_valid_count), WithJsonSchema({"type": ["string", "integer"]})
]
Family = Annotated[Text, AfterValidator(_valid_family)]
Version = Annotated[Text, AfterValidator(_valid_version)]


class Check(Settings):
    """Rules that every matching artifact must meet. A pattern is a glob, or a regular expression after `re:`."""

    name: Text | None = Field(None, description="Put before the name of each of this check's rows in the results.")
    artifact: Pattern = Field("*", description="The artifacts to check, by path or file name. One must match.")
    member: Pattern | None = Field(
        None, description="Check each matching file inside a wheel or other archive, instead of the whole."
    )
    needs: Patterns = Field((), description="Libraries that must be needed. `libcudart` matches any version.")
    forbids: Patterns = Field((), description="Libraries that must not be needed.")
    exports: Patterns = Field((), description="Symbols that must be exported, mangled or not.")
    hides: Patterns = Field((), description="Symbols that must not be exported.")
    no_undefined: Patterns = Field((), description="Symbols that must not be left undefined.")
    symbols: dict[Pattern, Count] = Field(
        {}, description="For each pattern, how many defined host symbols match: `52` or `'>= 52'`."
    )
    kernels: dict[Pattern, Count] = Field({}, description="For each pattern, how many kernels match in every arch.")
    archs: Patterns = Field((), description="Device archs that must have code: `sm_90`, `compute_90` (PTX), `gfx936`.")
    max_registers: dict[Pattern, Annotated[int, Field(ge=0)]] = Field(
        {}, description="For each pattern, the most registers that a matching kernel may use, on any arch."
    )
    max_stack: dict[Pattern, Bytes] = Field(
        {}, description="For each pattern, the most bytes of stack and spills that a matching kernel may use."
    )
    max_versions: dict[Family, Version] = Field(
        {}, description="The highest version that may be needed of each of GLIBC, GLIBCXX, CXXABI, PTX and the like."
    )
    executable_stack: bool | None = Field(
        None, description="`false`: no binary may need one. `true`: one may, even with `max_versions` for GLIBC."
    )
    members: Patterns = Field((), description="Files that the archive must hold.")
    max_size: Bytes | None = Field(None, description="The largest size allowed, such as `50MiB`.")
    md5: Annotated[Text, _hex_digits(32)] | None = Field(None, description="The expected md5.")
    sha256: Annotated[Text, _hex_digits(64)] | None = Field(None, description="The expected sha256.")

    @model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        rules = [key for key in type(self).model_fields if key not in _SELECTORS]
        if all(getattr(self, key) in (None, (), {}) or getattr(self, key) is True for key in rules):
            raise ValueError(f"this check has no rule, so it could not fail; add one of {', '.join(rules)}")
        return self
