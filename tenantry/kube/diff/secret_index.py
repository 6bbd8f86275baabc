"""Finds secret values in a string, in the encodings that charts and API servers commonly apply."""

import json
import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from urllib.parse import quote, quote_plus, unquote

Span = tuple[int, int]
MIN_FRAGMENT_LENGTH = 8  # of a line or a base64 fragment of a value. A shorter one would match by chance
PREFIX_LENGTH = 3
UNESCAPED_PATTERN = re.compile(r"[\w.-]*", re.ASCII)
# Template functions escape a string in these ways for a URL, for YAML and for JSON.
ESCAPE_FUNCTIONS: list[Callable[[str], str]] = [
    str,
    quote_plus,
    quote,
    partial(quote, safe=""),
    partial(quote, safe="$&+,;="),
    lambda text: text.replace("'", "''"),
    lambda text: re.sub("[&<>]", lambda c: f"\\u{ord(c[0]):04x}", json.dumps(text, ensure_ascii=False)[1:-1]),
]
# The password of a URL or a DSN, and the value of a setting that is named like a credential.
CREDENTIAL_PATTERN = re.compile(
    r"""\w:([^\s:@/]{4,256})@|(?:password|passwd|pwd|secret|token|key)["']? ?[:=] ?["']?([^\s"',;&]{6,})""",
    re.IGNORECASE,
)


def find_credentials(text: str) -> set[str]:
    """Return the credentials in `text`, a connection string or config file, which may also appear alone."""
    credentials = {match[1] or match[2] for match in CREDENTIAL_PATTERN.finditer(text)}
    return credentials | set(map(unquote, credentials))


class SecretIndex:
    """A set of strings. A search is linear in the length of its input, whatever the size of the set."""

    def __init__(self, min_substring_length: int) -> None:
        """An entry shorter than `min_substring_length` matches only as a whole word."""
        self._min_substring_length = min_substring_length
        self._entries: set[str] = set()
        self._lengths_by_prefix: defaultdict[str, set[int]] = defaultdict(set)
        self._prefix_lengths: set[int] = set()

    def add_entry(self, entry: str) -> None:
        """Add `entry` verbatim, unless it is empty."""
        if entry:
            self._entries.add(entry)
            self._lengths_by_prefix[entry[:PREFIX_LENGTH]].add(len(entry))
            self._prefix_lengths.add(min(len(entry), PREFIX_LENGTH))

    def add_value(self, value: str) -> None:
        """Add `value` and each of its lines, in every known encoding."""
        for entry in _list_encodings(value):
            self.add_entry(entry)

    def find_spans(self, text: str) -> Iterator[Span]:
        """Yield the start and end index of each occurrence of an entry in `text`. Spans can overlap."""
        for prefix_length in self._prefix_lengths:
            for start in range(len(text) - prefix_length + 1):
                for length in self._lengths_by_prefix.get(text[start : start + prefix_length], ()):
                    end = start + length
                    if (
                        end <= len(text)
                        and text[start:end] in self._entries
                        and self._is_valid_match(text, start, end)
                    ):
                        yield start, end

    def _is_valid_match(self, text: str, start: int, end: int) -> bool:
        if end - start >= self._min_substring_length:
            return True
        follows_escape = text[max(start - 2, 0) : start] in ("\\n", "\\t")
        starts_word = follows_escape or not text[max(start - 1, 0) : start].isalnum()
        return starts_word and not text[end : end + 1].isalnum()


def _list_encodings(value: str) -> Iterator[str]:
    lines = (line.strip() for line in value.splitlines())
    for fragment in {value.strip(), *(line for line in lines if len(line) >= MIN_FRAGMENT_LENGTH)}:
        if UNESCAPED_PATTERN.fullmatch(fragment):
            yield fragment
            continue
        for encoded in {escape(fragment) for escape in ESCAPE_FUNCTIONS}:
            for _ in range(3):  # unquoted, quoted, and quoted inside a quoted file
                yield encoded
                encoded = json.dumps(encoded, ensure_ascii=False)[1:-1]
    raw = value.encode()
    yield b64encode(raw).decode()
    # Inside a longer string, the base64 of the value depends on its offset.
    for offset in range(3):
        aligned = b64encode(raw[offset : offset + (len(raw) - offset) // 3 * 3]).decode()
        if len(aligned) >= MIN_FRAGMENT_LENGTH:
            yield aligned
