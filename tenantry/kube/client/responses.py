"""Keeps the request's credentials out of error responses, which a proxy or an unrelated server may echo."""

import re
from base64 import b64decode, b64encode
from contextlib import suppress
from functools import lru_cache

import aiohttp
import orjson

from tenantry.network_errors import describe_network_error, describe_status

PROTOBUF_PREFIX = b"k8s\0"
# A credential is searched for in chunks, because an echo may be truncated or escaped.
CHUNK_LENGTH, MIN_CHUNK_LENGTH = 16, 8


class RedactingResponse(aiohttp.ClientResponse):
    """A response whose error body is the API server's Status, or else a Status with only the HTTP code."""

    async def read(self) -> bytes:
        body = await super().read()
        if self.status < 300 or (body.startswith(PROTOBUF_PREFIX) and not self.has_credentials(body)):
            return body
        message = f"HTTP {describe_status(self.status)}"
        with suppress(ValueError):
            document = orjson.loads(body)
            if isinstance(document, dict) and isinstance(document.get("message"), str):
                if not self.has_credentials(orjson.dumps(document)):
                    return body
                message += " (the response is omitted, because it quotes the request's credentials)"
        status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
        return orjson.dumps(status | {"code": self.status, "message": message})

    def has_credentials(self, content: bytes) -> bool:
        """Return whether `content` quotes an authorization header of the request."""
        headers = self.request_info.headers
        values = [*headers.getall("Authorization", ()), *headers.getall("Proxy-Authorization", ())]
        return any(chunk in content for value in values for chunk in _split_credential(value))


def describe_client_error(error: BaseException) -> str:
    """Return the cause of aiohttp's `error` without its message, which quotes URLs and the response."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy returned HTTP {describe_status(error.status)}"
    if isinstance(error, aiohttp.ClientResponseError):
        return "the response is not valid HTTP"
    if isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientPayloadError):
        return "the server closed the connection"
    if isinstance(error, aiohttp.InvalidURL):
        return "the URL of the server or of the proxy is not valid"
    reason = getattr(error, "certificate_error", None) or getattr(error, "os_error", None) or error
    prefix = "cannot connect to the proxy: " if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
    return prefix + describe_network_error(reason)


@lru_cache(maxsize=64)
def _split_credential(header: str) -> list[bytes]:
    """Return substrings whose presence shows that the value `header` has been echoed."""
    raw = header.encode()
    scheme, _, token = raw.partition(b" ")
    forms = [token, b64encode(token), b64encode(raw)]
    if scheme == b"Basic":
        forms.append(b64decode(token).partition(b":")[2])
    chunks = (chunk for form in forms for chunk in re.findall(rb".{1,%d}" % CHUNK_LENGTH, form))
    return [raw, *(chunk for chunk in chunks if len(chunk) >= MIN_CHUNK_LENGTH)]
