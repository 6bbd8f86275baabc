"""The identity of an edge node, which comes only from its client certificate."""

from collections.abc import Mapping
from typing import Any, NamedTuple

USER_PREFIX, NODES_GROUP = "system:node:", "system:nodes"


class NodeIdentity(NamedTuple):
    name: str
    # Assigned when the node is declared, so removing and redeclaring a node invalidates its old certificate.
    # The API server enforces it, as part of the UID that the gateway may impersonate.
    enrollment: str

    @classmethod
    def from_certificate(cls, certificate: Mapping[str, Any] | None) -> "NodeIdentity | None":
        """Return the identity in the subject of `certificate`, or None if it is not a node certificate."""
        subject = dict(attribute for rdn in (certificate or {}).get("subject", ()) for attribute in rdn)
        user, enrollment = subject.get("commonName", ""), subject.get("organizationalUnitName")
        return (
            cls(user.removeprefix(USER_PREFIX), enrollment)
            if user.startswith(USER_PREFIX) and enrollment
            else None
        )

    @property
    def user(self) -> str:
        return USER_PREFIX + self.name

    @property
    def uid(self) -> str:
        return f"{self.name}:{self.enrollment}"

    @property
    def impersonation_headers(self) -> dict[str, str]:
        return {"Impersonate-User": self.user, "Impersonate-Group": NODES_GROUP, "Impersonate-Uid": self.uid}
