"""Removes credentials from URLs, and from command output that quotes URLs."""

import re
from base64 import b64encode
from collections.abc import Iterable
from urllib.parse import SplitResult, unquote, urlsplit

INVALID_URL = "<invalid URL>"
REDACTED = "[redacted]"
MIN_CREDENTIAL_LENGTH = 6  # a shorter value would match unrelated text
HOST_AND_PORT = re.compile(r"(\[[0-9A-Fa-f:.]+(%\w+)?\]|[\w.-]+)(:\d{1,5})?")
FILE_NAME = re.compile(r"[\w.+-]+\.(ya?ml|json|tgz|conda|bz2)")
# Go quotes a URL in its errors, and the quoted string can contain whitespace.
URL_PATTERN = re.compile(
    r"""(?<=")[A-Za-z][\w+.-]{0,30}://(?:[^"\\\n]|\\.)*(?=")|\b[A-Za-z][\w+.-]{0,30}://\S*[^\s.,:;)'"]"""
)


def parse_url(url: str) -> SplitResult | None:
    """Return the components of `url`, or None if its host cannot be separated from its credentials.

    An unescaped `/`, `?` or `#` in a password ends the authority early, which leaves an `@` after it.
    """
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        return None
    if parts.scheme.endswith("file"):
        return parts
    remainder = f"{parts.path}{parts.query}{parts.fragment}".replace("@sha256:", "")
    has_host = HOST_AND_PORT.fullmatch(parts.netloc.rpartition("@")[2])
    return parts if parts.scheme and has_host and "@" not in remainder else None


def strip_credentials(url: str) -> str:
    """Return `url` without userinfo, query and fragment. The result still addresses the same resource."""
    if not (parts := parse_url(url)):
        return INVALID_URL
    host = parts.netloc if parts.netloc.startswith("git@") else parts.netloc.rpartition("@")[2]
    return f"{parts.scheme}://{host}{parts.path}"


def encode_userinfo(url: SplitResult) -> str:
    """Return the Authorization header for the userinfo of `url`, or "" if it has none."""
    if url.username is None:
        return ""
    userinfo = unquote(f"{url.username}:{url.password or ''}")
    return f"Basic {b64encode(userinfo.encode()).decode()}"


def redact_url(url: str) -> str:
    """Return the origin and file name of `url`, for a message. The rest of the path can contain a token."""
    stripped = strip_credentials(url)
    if not (parts := parse_url(stripped)) or parts.scheme == "file" or not parts.path.strip("/"):
        return stripped
    directory, _, name = parts.path.rpartition("/")
    path = f"{'/...' if directory else ''}/{name}" if FILE_NAME.fullmatch(name) else "/..."
    return f"{parts.scheme}://{parts.netloc}{path}"


def redact_urls(output: str, known_urls: Iterable[str] = ()) -> str:
    """Apply `redact_url` to each URL in `output`, and redact their credentials in the rest of it.

    `known_urls` are the URLs passed to the command that wrote `output`. They can be too malformed to match
    URL_PATTERN.
    """
    nonempty_urls = [url for url in known_urls if url]
    credentials = {
        value for url in [*nonempty_urls, *URL_PATTERN.findall(output)] for value in _list_credentials(url)
    }
    for url in nonempty_urls:
        output = output.replace(url, redact_url(url))
    output = URL_PATTERN.sub(lambda match: redact_url(match[0]), output)
    # After an invalid URL, Go's parse error also quotes the rejected substring.
    output = re.sub(f'(?<={INVALID_URL})": .*', '"', output)
    for value in sorted(credentials, key=len, reverse=True):
        output = output.replace(value, REDACTED)
    return output


def _list_credentials(url: str) -> list[str]:
    """Return the password, or else the user name, and the parts of the query. `url` need not be valid."""
    userinfo = url.partition("://")[2].rpartition("@")[0]
    values = [userinfo.partition(":")[2] or userinfo, *re.split("[&=]", url.partition("?")[2])]
    return [
        variant
        for value in values
        for variant in (value, unquote(value))
        if len(variant) >= MIN_CREDENTIAL_LENGTH
    ]
