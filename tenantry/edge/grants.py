"""The permissions of edge nodes, and the wait until the API server enforces them."""

import asyncio
import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

from tenantry.edge.node import NODES_GROUP, USER_PREFIX
from tenantry.errors import raise_errors
from tenantry.kube.client.http import Client
from tenantry.kube.client.tasks import run_for_each
from tenantry.kube.model.change import ProgressCallback
from tenantry.kube.model.objects import Object
from tenantry.state.encoding import decode_as, encode_value

GATEWAY_USER = "tenantry:edge-gateway"  # also the name prefix of the gateway's roles
ACCESS_REVIEWS_PATH = "/apis/authorization.k8s.io/v1/subjectaccessreviews"


class Grant(NamedTuple):
    """One RBAC permission. An empty `namespace` or `name` is a wildcard."""

    group: str
    resource: str  # "resource" or "resource/subresource"
    namespace: str
    name: str
    verb: str

    def is_in(self, grants: Collection["Grant"]) -> bool:
        """Return whether `grants` contains this grant, or a wildcard grant that covers it."""
        covering_grants = (
            self._replace(namespace=namespace, name=name)
            for namespace in ("", self.namespace)
            for name in ("", self.name)
        )
        return any(grant in grants for grant in covering_grants)

    @property
    def description(self) -> str:
        resource, slash, subresource = self.resource.partition("/")
        qualified_resource = ".".join(filter(None, (resource, self.group))) + slash + subresource
        return f"{qualified_resource} {self.name}".strip() + (
            f" in {self.namespace}" if self.namespace else ", cluster-wide"
        )


Grants = Mapping[str, Collection[Grant]]  # by node name


def pack_grants(grants: Grants) -> str:
    """Encode `grants` for the state: by node, sorted arrays in the order of `Grant`'s fields."""
    return encode_value({node: sorted(node_grants) for node, node_grants in grants.items()})


def unpack_grants(packed: str) -> dict[str, set[Grant]]:
    """Decode the result of `pack_grants`. An empty `packed` has no grants."""
    return decode_as(packed, dict[str, set[Grant]]) if packed else {}


async def wait_until_grants_effective(
    client: Client, old: Grants, new: Grants, timeout: float, progress: ProgressCallback
) -> list[str]:
    """Poll access reviews through `client` until they allow `new` and deny the grants removed from `old`.

    Report to `progress`, and raise `TenantryError` after `timeout` seconds. Return a note for each removed
    grant that Kubernetes itself gives to every node.
    """
    # Maps each unconfirmed user and grant to the expected value of `status.allowed`.
    pending = {(USER_PREFIX + node, grant): True for node, grants in new.items() for grant in grants}
    for node, grants in old.items():
        pending |= {
            (USER_PREFIX + node, grant): False for grant in grants if not grant.is_in(new.get(node, ()))
        }
    impersonation_grants = {
        node: Grant("", "users", "", USER_PREFIX + node, "impersonate") for node in {*old, *new}
    }
    pending |= {(GATEWAY_USER, grant): node in new for node, grant in impersonation_grants.items()}
    reasons: dict[tuple[str, Grant], str] = {}
    notes, deadline = [], time.monotonic() + timeout

    async def review_grant(key: tuple[str, Grant]) -> None:
        status = (await client.send_request("POST", ACCESS_REVIEWS_PATH, _build_access_review(*key)))[
            "status"
        ]
        reasons[key] = reason = status.get("reason", "")
        is_built_in = key[0] != GATEWAY_USER and ("RBAC" not in reason or 'Binding "system:' in reason)
        if status["allowed"] and not pending[key] and is_built_in:
            notes.append(
                f"{key[0]} may still {key[1].verb} {key[1].description}, "
                "as the cluster authorizes that for all nodes"
            )
        elif status["allowed"] != pending[key]:
            return
        del pending[key]

    while True:
        await run_for_each(list(pending), review_grant)
        if not pending or time.monotonic() > deadline:
            break
        progress(f"waiting for {len(pending):,} access reviews")
        await asyncio.sleep(0.25)
    raise_errors(
        f"cluster {client.cluster}",
        (_format_grant_error(*key, pending[key], reasons[key]) for key in pending),
    )
    return sorted(notes)


def _build_access_review(user: str, grant: Grant) -> Object:
    resource, _, subresource = grant.resource.partition("/")
    attributes = {
        "group": grant.group,
        "resource": resource,
        "subresource": subresource,
        "namespace": grant.namespace,
        "name": grant.name,
        "verb": grant.verb,
    }
    groups = [GATEWAY_USER if user == GATEWAY_USER else NODES_GROUP, "system:authenticated"]
    spec = {"user": user, "groups": groups, "resourceAttributes": attributes}
    return {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}


def _format_grant_error(user: str, grant: Grant, expect_allowed: bool, reason: str) -> str:
    action = f"{grant.verb} {grant.description}" + (f" ({reason})" if reason else "")
    if expect_allowed:
        return f"{user} still may not {action}. Check that the cluster uses RBAC, then rerun pulumi up."
    return (
        f"{user} may still {action}. Remove that binding, or declare the grant again, then rerun pulumi up."
    )
