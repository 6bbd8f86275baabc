"""Removes secrets from output. Each process has one `Redactor`, and all that it prints passes through it.

A changed field is redacted whole if it is known to depend on a secret (`helm/sensitive_fields.py`). As a
second layer, every string is searched for the stack's secrets and for the data of every known Secret.
"""

import json
import re
import string
import threading
from base64 import b64decode
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache

import msgspec

from tenantry.kube.diff.fields import ABSENT_PLACEHOLDER, SECRET_PLACEHOLDER, key_paths_overlap
from tenantry.kube.diff.secret_index import MIN_FRAGMENT_LENGTH, SecretIndex, Span, find_credentials
from tenantry.kube.model.change import Change, FieldChange
from tenantry.kube.model.json_values import KeyPath
from tenantry.kube.model.objects import Object, ObjectRef

MIN_SUBSTRING_LENGTH = 4  # a shorter secret of the stack matches only as a whole word
MIN_DISTINCTIVE_LENGTH = 12
NAME_CHARACTERS = frozenset(string.ascii_letters + string.digits + "_.-")
# Secret data such as this is also a count or a keyword in most messages, so it matches only in quotes.
TRIVIAL_VALUE = re.compile(r".{1,2}|true|false", re.IGNORECASE)


class SensitiveFields(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The fields of one rendered release that depend on a secret. This is a stored format."""

    render_digest: str = msgspec.field(name="renderDigest")
    # An empty key path stands for the whole object.
    key_paths: list[tuple[ObjectRef, KeyPath]] = msgspec.field(name="keyPaths")
    # The parts of those fields that depend on the secret, for the search in messages.
    values: list[str] = msgspec.field(name="values")

    __repr__ = object.__repr__  # the fields contain secrets


class Redactor:
    """Collects secrets, and indexes them only once there is output to redact. It is thread-safe."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._lock = threading.RLock()
        self._pending: list[Callable[[], None]] = []
        self._secrets = SecretIndex(MIN_SUBSTRING_LENGTH)
        self._secret_data = SecretIndex(MIN_FRAGMENT_LENGTH)
        self._encoded_values: set[str] = set()
        self._secret_values: set[str] = set()  # decoded
        self._public_names: set[str] = set()
        self._key_paths: defaultdict[ObjectRef, set[KeyPath]] = defaultdict(set)
        self._deferred_keys: set[str] = set()
        self.add_secrets(secrets)

    def add_secrets(self, secrets: Iterable[str]) -> None:
        """Register `secrets`, the values that the user has marked as secret."""
        values = list(secrets)
        self._defer_indexing(lambda: self._index_secrets(values))

    def add_objects(self, objects: Iterable[Object]) -> None:
        """Register the data of the Secrets among `objects`, and the names of all. It is iterated later."""
        self._defer_indexing(lambda: self._index_objects(objects))

    def add_public_names(self, names: Iterable[str]) -> None:
        """Register `names` as readable although a Secret has the same value, as a user name often is."""
        with self._lock:
            self._public_names.update(names)

    def add_sensitive_fields(self, fields: SensitiveFields) -> None:
        """Register the key paths and the values of `fields` for redaction."""
        self.add_secrets(fields.values)
        with self._lock:
            for ref, key_path in fields.key_paths:
                # A rendered chart does not specify whether a kind is namespaced.
                for scoped_ref in (ref, ref._replace(namespace="")):
                    self._key_paths[scoped_ref].add(key_path)

    def add_deferred(self, key: str, register: Callable[[], None]) -> None:
        """Call `register` before the next redaction, unless an earlier call had the same `key`."""
        if key not in self._deferred_keys:
            self._deferred_keys.add(key)
            self._defer_indexing(register)

    def redact_text(self, text: str) -> str:
        """Return `text` with each secret replaced by the mask."""
        parts, position = [], 0
        for start, end in sorted(span for span in self._find_spans(text) if not self._is_public(text, *span)):
            if start >= position:
                parts += [text[position:start], SECRET_PLACEHOLDER]
            position = max(position, end)
        return "".join([*parts, text[position:]])

    def redact_changes(self, changes: Iterable[Change]) -> list[Change]:
        """Return `changes` with both sides of each sensitive field masked: either can be the secret."""
        redacted, is_sensitive_string = [], cache(self._is_sensitive_string)
        for change in changes:
            fields = dict.fromkeys(
                self._redact_field(change.ref, field, is_sensitive_string) for field in change.fields
            )
            redacted.append(replace(change, fields=tuple(fields)) if fields else change)
        return redacted

    def contains_secret(self, text: str) -> bool:
        """Return whether `text` contains a known secret."""
        return bool(self._find_spans(text))

    def is_secret_data(self, value: str) -> bool:
        """Return whether `value` is the data of a known Secret, or a credential inside that data."""
        with self._lock:
            self._index_pending()
            return value in self._secret_values and not TRIVIAL_VALUE.fullmatch(value)

    def is_inside_secret_data(self, value: str) -> bool:
        """Return whether `value` is long enough to be distinctive, and the data of a known Secret has it."""
        with self._lock:
            self._index_pending()
            return len(value) >= MIN_DISTINCTIVE_LENGTH and any(value in data for data in self._secret_values)

    def _redact_field(
        self, ref: ObjectRef, field: FieldChange, is_sensitive_string: Callable[[str], bool]
    ) -> FieldChange:
        path = self.redact_text(field.path)
        with self._lock:
            is_sensitive = any(key_paths_overlap(field.key_path, p) for p in self._key_paths.get(ref, ()))
            if is_sensitive or any(map(is_sensitive_string, field.whole_values)):
                if field.whole_values:
                    return FieldChange(path, SECRET_PLACEHOLDER, SECRET_PLACEHOLDER)
            elif not self.contains_secret(f"{field.old}\n{field.new}"):
                return FieldChange(path, field.old, field.new, line=field.line)
        old, new = (
            ABSENT_PLACEHOLDER if value == ABSENT_PLACEHOLDER else SECRET_PLACEHOLDER
            for value in (field.old, field.new)
        )
        return FieldChange(path, old, new, line=field.line)

    def _is_sensitive_string(self, value: str) -> bool:
        """A multi-line secret can have lines that are too short for the search in the changed lines."""
        return any(self._secrets.find_spans(value)) or value in self._secret_values

    def _find_spans(self, text: str) -> list[Span]:
        if not text:
            return []
        with self._lock:
            self._index_pending()
            return [*self._secrets.find_spans(text), *self._secret_data.find_spans(text)]

    def _is_public(self, text: str, start: int, end: int) -> bool:
        """Return whether the span is inside a mask, or is a common word inside the name of an object."""
        matched = text[start:end]
        while start and text[start - 1] in NAME_CHARACTERS:
            start -= 1
        while end < len(text) and text[end] in NAME_CHARACTERS:
            end += 1
        if text[max(start - 1, 0) : end + 1] == SECRET_PLACEHOLDER:
            return True
        is_distinctive_secret = len(matched) >= MIN_FRAGMENT_LENGTH and any(self._secrets.find_spans(matched))
        return text[start:end].rstrip(".") in self._public_names and not is_distinctive_secret

    def _defer_indexing(self, register: Callable[[], None]) -> None:
        with self._lock:
            self._pending.append(register)

    def _index_pending(self) -> None:
        while self._pending:
            self._pending.pop()()

    def _index_secrets(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            # A YAML encoder folds a long string at its spaces.
            words = (word for word in secret.split() if len(word) >= MIN_FRAGMENT_LENGTH)
            for value in {secret, *words, *find_credentials(secret)}:
                self._secrets.add_value(value)

    def _index_objects(self, objects: Iterable[Object]) -> None:
        for obj in objects:
            kind, metadata = obj.get("kind", ""), obj.get("metadata") or {}
            self._public_names.update((kind, metadata.get("name", ""), metadata.get("namespace", "")))
            if kind == "SecretList":
                self._index_objects(item | {"kind": "Secret"} for item in obj.get("items") or ())
            elif kind == "Secret":
                for encoded in (obj.get("data") or {}).values():
                    if encoded and encoded not in self._encoded_values:
                        self._index_secret_data(encoded)

    def _index_secret_data(self, encoded: str) -> None:
        self._encoded_values.add(encoded)
        self._secret_data.add_entry(encoded)
        try:
            data = b64decode(encoded).decode()
        except ValueError:  # binary data, or a plaintext value that the user has put in `data`
            return
        for value in {data, *find_credentials(data)}:
            self._secret_values.add(value)
            if TRIVIAL_VALUE.fullmatch(value.strip()):
                self._secret_data.add_entry(json.dumps(value))
            else:
                self._secret_data.add_value(value)
