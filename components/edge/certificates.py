"""The edge CA, which the cluster does not trust, and the certificates that it signs.

The fields of `EdgeCertificates` and the enrollment IDs are a stored format.
"""

from collections.abc import Collection
from hashlib import sha256
from urllib.parse import urlsplit

import msgspec

from tenantry import pki
from tenantry.edge.node import NODES_GROUP, NodeIdentity

CA_NAME = "tenantry-edge"


class EdgeCertificates(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    # `ca`, `gateway` and each value of `nodes` are [certificate, private key] pairs.
    ca: list[str] = msgspec.field(name="ca", default_factory=list)
    gateway: list[str] = msgspec.field(name="gateway", default_factory=list)
    nodes: dict[str, list[str]] = msgspec.field(name="nodes", default_factory=dict)
    enrollments: dict[str, str] = msgspec.field(name="enrolments", default_factory=dict)
    enrolled_count: int = msgspec.field(name="enrolled", default=0)  # includes removed nodes

    __repr__ = object.__repr__  # the fields contain secrets

    def get_node_identity(self, name: str) -> NodeIdentity:
        """Return the identity of the enrolled node `name`."""
        return NodeIdentity(name, self.enrollments[name])


def renew_certificates(
    stored: EdgeCertificates, gateway_url: str, node_names: Collection[str]
) -> EdgeCertificates:
    """Return the CA and the certificates for `gateway_url` and `node_names`.

    A certificate in `stored` is reused until half its lifetime has elapsed. The gateway's certificate must
    also be valid for the host of `gateway_url`.
    """
    ca = pki.ensure_authority(CA_NAME, *stored.ca)
    hosts = list(dict.fromkeys(["localhost", "127.0.0.1", urlsplit(gateway_url).hostname or "localhost"]))
    is_gateway_cert_valid = (
        stored.gateway
        and not pki.is_past_half_life(stored.gateway[0])
        and pki.is_valid_for_hosts(stored.gateway[0], ca.cert, hosts)
    )
    gateway = (
        stored.gateway
        if is_gateway_cert_valid
        else list(pki.issue_certificate(ca, "edge-gateway", 2 * pki.YEAR, hosts=hosts))
    )
    new_nodes = sorted(set(node_names) - stored.enrollments.keys())
    # The fingerprint keeps enrollment IDs unique, because `enrolled_count` resets after a destroy.
    ca_fingerprint = sha256(ca.key.encode()).hexdigest()[:8]
    all_enrollments = stored.enrollments | {
        name: f"{ca_fingerprint}-{number}" for number, name in enumerate(new_nodes, stored.enrolled_count + 1)
    }

    def ensure_node_certificate(node: NodeIdentity) -> list[str]:
        if (key_pair := stored.nodes.get(node.name)) and not pki.is_past_half_life(key_pair[0]):
            return key_pair
        return list(
            pki.issue_certificate(ca, node.user, 2 * pki.YEAR, group=NODES_GROUP, unit=node.enrollment)
        )

    enrollments = {name: all_enrollments[name] for name in node_names}
    nodes = {
        name: ensure_node_certificate(NodeIdentity(name, enrollment))
        for name, enrollment in enrollments.items()
    }
    return EdgeCertificates(list(ca), gateway, nodes, enrollments, stored.enrolled_count + len(new_nodes))
