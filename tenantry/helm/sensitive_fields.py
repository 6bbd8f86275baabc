"""Finds the fields of a render that depend on a secret, by rendering again with placeholders.

A template can transform a secret in any way, so no search of its output finds every form of it.
"""

import re
import string
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

import msgspec
import orjson

from tenantry.errors import ClusterUnreachableError, TenantryError
from tenantry.helm.output import RenderOutput
from tenantry.helm.render_cache import Render, RenderCache
from tenantry.helm.render_request import RenderRequest
from tenantry.kube.diff.fields import ABSENT, SECRET_PLACEHOLDER, Difference, find_differences
from tenantry.kube.diff.redaction import MIN_SUBSTRING_LENGTH, TRIVIAL_VALUE, SensitiveFields
from tenantry.kube.model.json_values import KeyPath, list_strings, map_scalars
from tenantry.kube.model.objects import SECRET, Object, ObjectRef

ALPHABETS = (string.ascii_lowercase, string.ascii_uppercase, string.digits)
NEXT_CHARACTER = str.maketrans(
    "".join(ALPHABETS), "".join(alphabet[1:] + alphabet[0] for alphabet in ALPHABETS)
)
WORD_PATTERN = re.compile(r"[^\W_]+")
TEMPLATE_LOCATION_PATTERN = re.compile(r"[\w./-]+\.(yaml|yml|tpl|txt):\d+")


async def find_sensitive_fields(
    render_cache: RenderCache,
    request: RenderRequest,
    render: Render,
    secrets: Collection[str],
    cached_fields: Sequence[SensitiveFields] = (),
) -> SensitiveFields | None:
    """Return the fields of `render` that depend on one of `secrets`, or on a Secret that the chart reads.

    Return None if `request` has no secret and the chart reads none. If one of `cached_fields` is for the same
    render, return it without running Helm.
    """
    probe_request = _with_placeholders(request, secrets)
    reads_secrets = any("/secrets" in path and fingerprint for path, fingerprint in render.lookups.items())
    if probe_request == request and not reads_secrets:
        return None
    stored_render = msgspec.to_builtins(render)
    del stored_render["revision"]  # the digests that earlier releases stored do not cover it
    digest_input = [stored_render, probe_request.values.tree]
    digest = sha256(orjson.dumps(digest_input, option=orjson.OPT_SORT_KEYS))
    if cached := next(
        (fields for fields in cached_fields if fields.render_digest == digest.hexdigest()), None
    ):
        return cached
    try:
        probe = await render_cache.render_like(probe_request, render, probe=_replace_secret_data)
    except ClusterUnreachableError:
        raise
    except TenantryError:  # the chart parses the secret, so any field can depend on it
        probe = RenderOutput([], [])
    public_inputs = (
        render_cache.chart.template_source,
        render_cache.chart.files["Chart.yaml"],
        orjson.dumps(probe_request.values.tree),
    )
    public_text = "\n".join([request.key, *(content.decode(errors="replace") for content in public_inputs)])
    key_paths, values = compare_with_probe(render.output, probe, public_text)
    scoped_key_paths = [
        (ref._replace(namespace=ref.namespace or request.namespace), path) for ref, path in key_paths
    ]
    return SensitiveFields(digest.hexdigest(), scoped_key_paths, values)


async def find_generated_values(
    render_cache: RenderCache, request: RenderRequest, render: Render
) -> set[str]:
    """Return the strings of `render` that are different when the same `request` is rendered again."""
    await render_cache.wait_for_new_timestamp()
    pairs = pair_objects(render.output, await render_cache.render_like(request, render))
    return {
        value
        for body, other_body in pairs
        for difference in find_differences(body, other_body or body)
        for value in list_strings(difference.old)
    }


def compare_with_probe(
    output: RenderOutput, probe: RenderOutput, public_text: str
) -> tuple[list[tuple[ObjectRef, KeyPath]], list[str]]:
    """Return the fields in which `output` differs from `probe`, and the secret substrings of those fields.

    `public_text` has the chart and the answers that are not secret. A word from it is never secret.
    """
    key_paths, candidates = list[tuple[ObjectRef, KeyPath]](), set[str]()
    for body, probe_body in pair_objects(output, probe):
        ref = ObjectRef.from_object(body)
        if probe_body is None:
            differences = [
                Difference(
                    "",
                    (),
                    {key: body[key] for key in body.keys() - {"data"}} if ref.group_kind == SECRET else body,
                    ABSENT,
                )
            ]
        else:
            differences = list(find_differences(body, probe_body))
            candidates.update(_list_derived_keys(differences))
        for _, key_path, value, probe_value in differences:
            if ref.group_kind != SECRET or key_path[:1] != ("data",):  # Secret data is always redacted
                key_paths.append((ref, key_path))
                candidates.update(_list_words(value) - _list_words(probe_value))
                if isinstance(value, str) and isinstance(probe_value, str):
                    candidates.update(map(str.strip, set(value.splitlines()) - set(probe_value.splitlines())))
    public_words = set(WORD_PATTERN.findall(public_text.lower()))
    return key_paths, sorted(
        value
        for value in candidates
        if len(value) >= MIN_SUBSTRING_LENGTH
        and not TRIVIAL_VALUE.fullmatch(value)
        and not public_words.issuperset(WORD_PATTERN.findall(value.lower()))
    )


def _list_words(value: Any) -> set[str]:
    if isinstance(value, dict | list):
        items = [*value, *value.values()] if isinstance(value, dict) else value
        return {word for item in items for word in _list_words(item)}
    return set() if value is ABSENT or value is None else set(WORD_PATTERN.findall(str(value)))


def pair_objects(output: RenderOutput, other: RenderOutput) -> Iterator[tuple[Object, Object | None]]:
    """Yield each object and hook of `output` with its match in `other`: by name, or else by template."""
    documents = [*output.objects, *output.hooks]
    refs = {ObjectRef.from_object(body) for body, _ in documents}
    by_name: defaultdict[tuple[ObjectRef, str], list[Object]] = defaultdict(list)
    renamed: defaultdict[tuple[str, str], list[Object]] = defaultdict(list)
    for body, origin in (*other.objects, *other.hooks):
        ref = ObjectRef.from_object(body)
        (by_name[ref, origin] if ref in refs else renamed[ref.kind, origin]).append(body)
    for body, origin in documents:
        candidates = by_name[ObjectRef.from_object(body), origin] or renamed[body["kind"], origin]
        yield body, candidates.pop(0) if candidates else None


async def redact_render_error(
    render_cache: RenderCache,
    request: RenderRequest,
    secrets: Collection[str],
    message: str,
    *,
    is_upgrade: bool,
) -> str:
    """Return Helm's error `message` for `request`, with the words that depend on `secrets` redacted.

    A word is kept if a render with placeholders, and the same `is_upgrade`, also prints it.
    """
    probe_request = _with_placeholders(request, secrets)
    if probe_request == request:
        return message
    probe_words: set[str] = set()
    try:
        await render_cache.render_like(
            probe_request, Render(RenderOutput([], []), is_upgrade=is_upgrade, revision=request.revision)
        )
    except TenantryError as error:
        probe_words = set(str(error).split())

    def redact_word(word: re.Match[str]) -> str:
        location = TEMPLATE_LOCATION_PATTERN.search(word[0])
        return word[0] if word[0] in probe_words else location[0] if location else SECRET_PLACEHOLDER

    redacted = re.sub(
        rf"(?:{re.escape(SECRET_PLACEHOLDER)}\s+)+(?={re.escape(SECRET_PLACEHOLDER)})",
        "",
        re.sub(r"\S+", redact_word, message),
    )
    return redacted if probe_words else f"the chart rejects the value of a secret answer: {redacted}"


def _list_derived_keys(differences: Sequence[Difference]) -> Iterator[str]:
    """Yield each map key or list item name that the probe has replaced by another one."""
    parents = {field.key_path[:-1] for field in differences if field.old is ABSENT}
    for field in differences:
        key = field.key_path[-1]
        if field.new is ABSENT and field.key_path[:-1] in parents and isinstance(key, str):
            yield key.strip("[]")


def _with_placeholders(request: RenderRequest, secrets: Collection[str]) -> RenderRequest:
    def substitute_secret(value: Any) -> Any:
        if not isinstance(value, str):  # SOPS also encrypts numbers
            return value + 1 if type(value) in (int, float) and str(value) in secrets else value
        if value and value in secrets:
            return _build_placeholder(value)
        for secret in filter(None, request.secret_variables):
            value = value.replace(secret, _build_placeholder(secret))
        return value

    tree = map_scalars(request.values.tree, substitute_secret)
    return replace(request, values=replace(request.values, tree=tree))


def _replace_secret_data(result: Object) -> Object:
    """Return the `result` of a lookup with a placeholder for each value of a Secret."""
    if result.get("kind") == "SecretList":
        items = [_replace_secret_data(item | {"kind": "Secret"}) for item in result.get("items") or ()]
        return result | {"items": items}
    if result.get("kind") != "Secret":
        return result
    values = {key: b64decode(value).decode("latin-1") for key, value in (result.get("data") or {}).items()}
    return result | {
        "data": {key: b64encode(_build_placeholder(value).encode()).decode() for key, value in values.items()}
    }


def _build_placeholder(secret: str) -> str:
    """Return a string of the same shape with other letters and digits, so that a chart still accepts it."""
    placeholder = re.sub(r"[^\x00-\x7f]", "x", secret).translate(NEXT_CHARACTER)
    return placeholder if placeholder != secret else "x" * len(secret)
