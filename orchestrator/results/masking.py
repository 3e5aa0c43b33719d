"""Keeping secrets, and the credentials in URLs, out of everything that is stored or shown."""

import base64
import html
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import quote, quote_plus, unquote

from orchestrator.artifacts.formats.reading import Budget, Data, FormatError, LimitError, check_depth, map_file

MASK = "***"
URL_CREDENTIALS = "the credentials of a URL"
SHORTEST_SECRET = 4
SHORTEST_SOUGHT = 8
_SHORTEST_TOKEN = 16
"""A user name this long in a URL is taken for a token."""
_CREDENTIALS = re.compile(r"(?<=://)([^\s/]+)@")
_BARE_PROXY = re.compile(r"[^\s/@]+:[^\s/]+@[\w.-]+(:\d+)?/?")
_WRAP = rb"\s{0,2}"
"""`base64` and its kin break their output into lines."""
_NAMES = frozenset({"name", "entry", "baseline_run", "folder", "log", "file", "md5", "sha256", "digest"})
"""Fields that lead to an entry or a file, and must stay as they are."""
_Value = TypeVar("_Value")


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub(f"{MASK}@", text)


def _spellings(value: str) -> set[str]:
    """The ways in which shells, test runners and HTTP clients print a value."""
    markup = html.escape(value, quote=False)
    raw = os.fsencode(value)
    return {
        value,
        markup,
        markup.replace('"', "&quot;"),
        markup.replace('"', "&quot;").replace("'", "&apos;"),
        html.escape(value),
        value.replace("'", "'\\''"),
        json.dumps(value)[1:-1],
        repr(value)[1:-1],
        quote(raw, safe=""),
        quote_plus(raw),
    }


def _in_base64(value: str) -> Iterator[str]:
    """The characters that a value alone decides, at each of the three offsets at which it can lie in a text."""
    raw = os.fsencode(value)
    for offset in range(3):
        yield base64.b64encode(bytes(offset) + raw).decode()[(offset * 4 + 2) // 3 : (offset + len(raw)) * 4 // 3]


def _long_enough(words: Iterable[str]) -> set[bytes]:
    return {os.fsencode(word) for word in words if len(word) >= SHORTEST_SECRET}


def _credentials_in(texts: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each URL's credentials as a whole, and each part of them that is secret by itself."""
    # A proxy is often given without a scheme.
    urls = (f"://{text}" if _BARE_PROXY.fullmatch(text) else text for text in texts)
    for credentials in (found for url in urls for found in _CREDENTIALS.findall(url)):
        if "$" in credentials and re.fullmatch(r"([^:]*:)?[\"']?\$\{?\w+\}?[\"']?", credentials):
            continue  # a script's reference to a variable
        name, colon, password = credentials.partition(":")
        for part in [password] * bool(colon) + [name] * (len(name) >= _SHORTEST_TOKEN):
            yield credentials, part
            yield unquote(credentials), unquote(part)


class SecretFinder:
    """Looks for secrets in what cannot be masked. Short ones would turn up in any binary by chance."""

    def __init__(self, secrets: Mapping[str, str], *, urls: Iterable[str] = ()) -> None:
        """`secrets` is by name, and `urls` is any text that may hold some."""
        values: dict[str, str] = {}
        for whole, part in _credentials_in([*secrets.values(), *urls]):
            # A password such as `password` is a word that programs hold by themselves.
            is_word = part.isalpha() and len(part) < _SHORTEST_TOKEN
            values |= dict.fromkeys([whole] if is_word else [whole, part], URL_CREDENTIALS)
        values |= {value: name for name, value in secrets.items()}
        self._words = {
            os.fsencode(word): name
            for value, name in values.items()
            if len(value) >= SHORTEST_SOUGHT
            for word in (*_spellings(value), *_in_base64(value))
        }
        self._longest = max(map(len, self._words), default=0)
        self._tail = b""
        self.found: str | None = None
        """The name of one that was seen, or URL_CREDENTIALS."""

    def __bool__(self) -> bool:
        return bool(self._words)

    def update(self, chunk: bytes) -> None:
        """The next part of a stream, which is searched as it is."""
        if self._words and not self.found:
            data = self._tail + chunk
            self._look_at(data)
            self._tail = data[-self._longest :]

    def search(self, path: Path) -> None:
        """A file, and all that is packed in it. Raises LimitError if that is too much to tell."""
        if self._words and not self.found:
            data = map_file(path)
            self._unpack(data, Budget(len(data)), depth=0)

    def _look_at(self, data: Data) -> None:
        self.found = self.found or next((name for word, name in self._words.items() if data.find(word) >= 0), None)

    def _unpack(self, data: Data, budget: Budget, *, depth: int) -> None:
        from orchestrator.artifacts.formats.archives import archive_format, open_archive

        self._look_at(data)
        if self.found or not (format_name := archive_format(data)):
            return
        check_depth(depth)
        with _unless_damaged():
            for member in open_archive(data, format_name, budget).members:
                with _unless_damaged():
                    self._unpack(member.read(), budget, depth=depth + 1)


@contextmanager
def _unless_damaged() -> Iterator[None]:
    """What cannot be unpacked gives nothing away, to a comparison either."""
    try:
        yield
    except LimitError:
        raise
    except FormatError:
        pass


class Masker:
    def __init__(self, secrets: Iterable[str] = (), *, urls: Iterable[str] = ()) -> None:
        """`urls` is any text that may hold some."""
        values = set(secrets)
        values |= {value for pair in _credentials_in([*values, *urls]) for value in pair}
        lines = {line.strip() for value in values for line in value.splitlines()}
        plain = _long_enough(lines.union(*map(_spellings, values)))
        self._encoded = _long_enough(word for value in values for word in _in_base64(value))
        patterns = {word: re.escape(word) for word in plain}
        patterns |= {word: _WRAP.join(re.escape(bytes([byte])) for byte in word) for word in self._encoded}
        self._spans_lines = any(b"\n" in word for word in plain)
        self._longest = max([0, *map(len, plain), *(3 * len(word) for word in self._encoded)])
        longest_first = (patterns[word] for word in sorted(patterns, key=len, reverse=True))
        self._pattern = re.compile(b"|".join(longest_first)) if patterns else None

    def __bool__(self) -> bool:
        return self._pattern is not None

    def text(self, text: str) -> str:
        return os.fsdecode(self._pattern.sub(MASK.encode(), os.fsencode(text))) if self._pattern else text

    def record(self, value: _Value) -> _Value:
        """A copy with all text masked, in dataclasses, lists and dicts too."""
        masked: Any = value
        if type(value) is str:
            masked = self.text(masked)
        elif type(value) in (list, tuple):
            masked = type(masked)(map(self.record, masked))
        elif isinstance(value, dict):
            masked = {key: self.record(item) for key, item in value.items()}
        elif is_dataclass(value):
            masked = replace(
                masked, **{key: self.record(item) for key, item in vars(value).items() if key not in _NAMES}
            )
        return cast(_Value, masked)

    def _may_go_on(self, lines: bytes) -> bool:
        """Whether a secret may have begun in these lines that ends in a later one."""
        joined = b"".join(lines.split())
        return self._spans_lines or any(
            word.startswith(joined[start:])
            for word in self._encoded
            for start in range(max(0, len(joined) - len(word)), len(joined))
        )

    def stream(self, sink: Callable[[bytes], object]) -> Callable[[bytes], object]:
        """A sink that masks across the borders of chunks. It holds a little back until it is given an empty one."""
        pattern, held = self._pattern, b""
        if pattern is None:
            return sink

        def write(chunk: bytes) -> None:
            nonlocal held
            data = held + chunk
            # Whether a secret starts before this point, and how long it is, no later chunk can change.
            decided = max(0, len(data) - self._longest + 1) if chunk else len(data)
            if (line_end := data.rfind(b"\n") + 1) > decided and not self._may_go_on(data[decided:line_end]):
                decided = line_end
            pieces, position = [], 0
            for match in pattern.finditer(data):
                if match.start() >= decided:
                    break
                pieces += [data[position : match.start()], MASK.encode()]
                position = match.end()
            held = data[max(position, decided) :]
            sink(b"".join([*pieces, data[position:decided]]))

        return write
