"""Describes a failed request without the exception's message, which can quote a URL, header or response."""

import os
import socket
import ssl
from http import HTTPStatus
from urllib.error import HTTPError


def describe_status(code: int) -> str:
    """Return `code` with its standard reason phrase, not the one that the server sent."""
    try:
        return f"{code} {HTTPStatus(code).phrase}"
    except ValueError:
        return str(code)


def describe_network_error(error: BaseException) -> str:
    """Return the cause of `error`, an exception from sockets, TLS or urllib."""
    if isinstance(error, HTTPError):
        return f"HTTP Error {describe_status(error.code)}"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"certificate verify failed: {str(error.verify_message).rstrip('.')}"
    if isinstance(error, ssl.SSLError):
        return f"the TLS handshake failed ({getattr(error, 'reason', None) or type(error).__name__})"
    if isinstance(error, socket.gaierror):
        return "the host name does not resolve"
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    if isinstance(error, TimeoutError):
        return "the request timed out"
    if isinstance(error, OSError) and isinstance(reason := getattr(error, "reason", None), OSError):
        return describe_network_error(reason)
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return f"the request failed with {type(error).__name__}"
