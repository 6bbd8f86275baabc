"""The resource that a request addresses, parsed from a KubeEdge key or a URL path."""

import re
from typing import NamedTuple
from urllib.parse import quote

from tenantry.edge.errors import build_status_error

API_NAME_PATTERN = re.compile(r"[a-z0-9.-]+")
PASS_THROUGH_PATTERN = re.compile(
    r"/(version|healthz|livez|readyz|openapi/v[23]|api(/\w+)?|apis(/\w[\w.-]*(/\w+)?)?)/?", re.ASCII
)


class RequestTarget(NamedTuple):
    group: str = ""
    version: str = ""
    resource: str = ""
    namespace: str = ""
    name: str = ""
    subresource: str = ""

    @classmethod
    def from_key(cls, key: str) -> "RequestTarget":
        """Parse `key` as `/<group>/<version>/<resource>/<namespace>/<name>`. `core` and `null` mean empty."""
        segments = key.rstrip("/").split("/")[1:] if key.startswith("/") else []
        group, version, resource, *rest = [*segments, *[""] * 5][:5]
        namespace, name = ("" if segment == "null" else segment for segment in rest)
        return cls("" if group == "core" else group, version, resource, namespace, name)

    @classmethod
    def from_path(cls, path: str) -> tuple["RequestTarget | None", bool]:
        """Parse `path` as the API server does.

        Return the target, or None for a non-resource path, and whether `path` has the `watch` prefix.
        """
        root, *segments = path.strip("/").split("/")
        if root not in ("api", "apis") or len(segments := [""] * (root == "api") + segments) < 3:
            return None, False
        group, version, *segments = segments
        if is_watch := segments[0] == "watch":
            segments = segments[1:] or [""]
        namespace = ""
        if segments[0] == "namespaces" and len(segments) > 2 and segments[2] not in ("status", "finalize"):
            _, namespace, *segments = segments
        return cls(
            group, version, segments[0], namespace, "".join(segments[1:2]), "/".join(segments[2:])
        ), is_watch

    @property
    def api_root(self) -> str:
        return f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"

    @property
    def path(self) -> str:
        """The URL path. Raises a 400 `ApiError` if the API server could parse it as a different target.

        Such a request could become a watch that bypasses the access reviews.
        """
        namespace_segments = ["namespaces", self.namespace] if self.namespace else []
        name_segments = (
            [self.name, *(self.subresource.split("/") if self.subresource else [])] if any(self[4:]) else []
        )
        segments = [
            *(["apis", self.group] if self.group else ["api"]),
            self.version,
            *namespace_segments,
            self.resource,
            *name_segments,
        ]
        has_invalid_segment = any(segment in ("", ".", "..") or "/" in segment for segment in segments)
        if (
            has_invalid_segment
            or self.resource in ("watch", "proxy")
            or not API_NAME_PATTERN.fullmatch("".join(self[:3]))
        ):
            raise build_status_error(400, f"{'/'.join(segments)[:200]!r} is not a valid resource path")
        return "".join(f"/{quote(segment, safe=':')}" for segment in segments)

    def __str__(self) -> str:
        return ".".join(filter(None, (self.resource, self.group)))


def is_pass_through(key: str, verb: str) -> bool:
    """Return whether `verb` is get and `key` is a discovery, OpenAPI, version or health path."""
    return verb == "get" and bool(PASS_THROUGH_PATTERN.fullmatch(key))
