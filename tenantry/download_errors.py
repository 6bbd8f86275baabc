"""Describes a failed download from another tool's error output, without quoting that output.

The output can contain a repository's credentials, a signed redirect URL or a response body.
"""

import re

from tenantry.network_errors import describe_status

STATUS_CODE_PATTERN = re.compile(r"(?: : |status code |[Ee]rror \(|status:? )([45]\d\d)\b")
# The patterns match the error output of Helm or rattler. The first match applies.
CAUSE_BY_PATTERN = {
    r"repo \S+ not found": "Helm has no repository of that name",
    r"no cached repo found": "Helm has no cached index of the repository",
    r"connection refused": "connection refused",
    r"no such host|dns error|server misbehaving": "the host name does not resolve",
    r"x509:|certificate": "the server's certificate is not trusted",
    r"HTTP response to HTTPS client": "the server does not use TLS",
    r"timeout|timed out|deadline exceeded": "the request timed out",
    r"credential|unauthorized|authorization failed|denied": "access is denied",
    r"not found|no chart (name|version) found": "the repository does not have that name and version",
    r"not a valid chart repository": "the server has no valid repository index",
    r"invalid (\w+ )?(URL|reference)|parse \"": "a URL is not valid",
    r"error sending request": "the server cannot be reached",
}


def describe_download_error(error_output: str) -> str:
    """Return the HTTP status or the cause that `error_output` reports, in fixed wording."""
    if status_match := STATUS_CODE_PATTERN.search(error_output):
        return f"the server returned HTTP {describe_status(int(status_match[1]))}"
    causes = (
        cause
        for pattern, cause in CAUSE_BY_PATTERN.items()
        if re.search(pattern, error_output, re.IGNORECASE)
    )
    return next(causes, "the download failed")
