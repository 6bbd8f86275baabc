"""Lists the objects that a purge deletes, and the account workspaces that a teardown deletes."""

from tenantry.errors import TenantryError
from tenantry.kube.client.discovery import Discovery
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Change
from tenantry.kube.model.deletion_policy import TeardownSpec
from tenantry.kube.model.objects import (
    WORKSPACES,
    ApiResource,
    Object,
    get_labels,
    get_nested,
    parse_group_kind,
)
from tenantry.kube.model.operations import Purge
from tenantry.kube.model.purge_rule import PurgeRule

ACCOUNT_WORKSPACE_TYPE = "account"


async def list_purge_candidates(
    client: Client, discovery: Discovery, rule: PurgeRule, timeout: float
) -> list[Change]:
    """Return a purge change, with `timeout`, for each live object that `rule` selects.

    A `rule` with a namespace skips cluster-scoped kinds. Raise `TenantryError` if an API group is
    unavailable.
    """

    async def list_candidates(api: ApiResource) -> list[Change]:
        try:
            items, _ = await client.list_objects(api, rule.namespace, metadata_only=True)
        except ApiError as error:
            if error.code == 404:
                return []
            raise
        return [
            Change.from_live_object(Purge(rule), api, item, reason=rule.reason, timeout=timeout)
            for item in items
        ]

    kinds = set(map(parse_group_kind, rule.kinds))
    if unavailable_groups := sorted(
        kind[0]
        for kind in kinds
        if kind[0] in discovery.unavailable_groups and not discovery.get_preferred_resource(kind)
    ):
        raise TenantryError(
            f"the API {unavailable_groups[0]} is unavailable, so its objects cannot be listed. "
            "Check its APIService.",
            cluster=client.cluster,
        )
    apis = (api for kind in kinds if (api := discovery.get_preferred_resource(kind)))
    change_lists = await gather_or_cancel(
        list_candidates(api) for api in apis if api.namespaced or not rule.namespace
    )
    return [change for changes in change_lists for change in changes]


async def list_accounts(client: Client, api: ApiResource, teardown_spec: TeardownSpec) -> list[Object]:
    """Return the account workspaces of `api` that `teardown_spec` deletes."""
    items, _ = (
        await client.list_objects(api, query={"labelSelector": teardown_spec.account_selector})
        if teardown_spec.account_selector
        else ([], "")
    )
    return [item for item in items if is_account(item, teardown_spec)]


def is_account(live: Object, teardown_spec: TeardownSpec) -> bool:
    """Return whether `teardown_spec` deletes `live`. A workspace that a stack owns is excluded."""
    if live["kind"] == WORKSPACES.kind:
        workspace_type = get_nested(live, "spec", "type", "name")
    else:
        workspace_type = get_labels(live).get(teardown_spec.type_label)
    return workspace_type == ACCOUNT_WORKSPACE_TYPE and ownership.OWNER_LABEL not in get_labels(live)
