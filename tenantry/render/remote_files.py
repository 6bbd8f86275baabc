"""Downloads and parses files that are pinned by their SHA-256 digest, and caches both steps."""

from contextlib import suppress
from hashlib import sha256
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import orjson

from tenantry.errors import TenantryError
from tenantry.filesystem import get_cache_directory, read_limited, write_private
from tenantry.kube.manifests import yaml_parser
from tenantry.kube.manifests.documents import parse_values, split_values
from tenantry.kube.model.objects import get_nested
from tenantry.network_errors import describe_network_error
from tenantry.urls import encode_userinfo, redact_url

TIMEOUT_SECONDS = 60


def download_file(url: str, expected_digest: str) -> bytes:
    """Return the content at `url`. Raise TenantryError if it is unreadable, or lacks `expected_digest`."""
    cache_path = _get_cache_path(expected_digest)
    with suppress(OSError):
        if sha256(content := cache_path.read_bytes()).hexdigest() == expected_digest:
            return content
    try:
        content = read_limited(urlopen(_build_request(url), timeout=TIMEOUT_SECONDS))
    except (OSError, HTTPException, ValueError) as error:
        cause = describe_network_error(error)
        raise TenantryError(f"{redact_url(url)} cannot be read: {cause}. Check the url.") from None
    verify_digest(content, redact_url(url), expected_digest)
    with suppress(OSError):  # the home directory can be read-only
        write_private(cache_path, content)
    return content


def verify_digest(content: bytes, name: str, expected_digest: str) -> None:
    """Raise TenantryError unless `content`, the file `name`, has `expected_digest`."""
    if (digest := sha256(content).hexdigest()) != expected_digest:
        raise TenantryError(
            f"{name} has sha256 {digest}, not the pinned {expected_digest}. "
            "If this is the intended file, update sha256."
        )


def parse_pinned_values(content: bytes, name: str, digest: str) -> list[tuple[int, Any]]:
    """Return `parse_values` of `content`, the file `name` with `digest`, from a cache in JSON.

    Parsing megabytes of CRDs is slower than planning them. A file with Secret data is not cached.
    """
    parser_digest = sha256(Path(yaml_parser.__file__).read_bytes()).hexdigest()[:12]
    cache_path = _get_cache_path(digest).with_suffix(f".{parser_digest}.json")
    with suppress(OSError, orjson.JSONDecodeError):
        return list(map(tuple, orjson.loads(cache_path.read_bytes())))
    values = parse_values(content, name)
    secrets = (body for body, _ in split_values(values, name) if get_nested(body, "kind") == "Secret")
    if not any(body.get("data") or body.get("stringData") for body in secrets):
        with suppress(OSError):
            write_private(cache_path, orjson.dumps(values))
    return values


def _get_cache_path(digest: str) -> Path:
    return get_cache_directory() / "bundles" / digest


def _build_request(url: str) -> Request:
    """Return a request for `url`, with its userinfo moved to the Authorization header.

    urllib treats userinfo as part of the host name, and would send it to the DNS resolver.
    """
    parts = urlsplit(url)
    request = Request(parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl())
    if authorization := encode_userinfo(parts):
        request.add_unredirected_header("Authorization", authorization)
    return request
