"""Finds the revisions of Helm's releases, and hides them from Helm once a release is adopted.

Helm finds its records only by the label `owner: helm`. With another value, `helm upgrade`, `rollback` and
`uninstall` find no release, and the records keep their content. That value is a stored format.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec

from tenantry.helm.release_storage import STORAGE_RESOURCES, HelmRelease, decode_release
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.model.change import Change
from tenantry.kube.model.objects import ApiResource, Object, get_labels, with_metadata
from tenantry.kube.model.operations import Patch

HELM_OWNER, HIDDEN_OWNER = "helm", "tenantry"
RECORD_NAME_PREFIX = "sh.helm.release.v1."
EXPORT_DESCRIPTION = "Exported from Tenantry"
MAX_SELECTOR_LENGTH = 2000


@dataclass(frozen=True)
class HelmHistory:
    """The metadata of one release's `records`, which are objects of `storage_api`, oldest first."""

    storage_api: ApiResource
    records: list[Object]

    @property
    def name(self) -> str:
        return get_labels(self.records[0])["name"]

    @property
    def storage_namespace(self) -> str:
        """Flux can store the records outside the release's namespace."""
        return self.storage_api.get_ref(self.records[0]).namespace

    @cached_property
    def status_by_revision(self) -> dict[int, str]:
        return {_get_revision(record): get_labels(record).get("status", "") for record in self.records}

    @property
    def newest_revision(self) -> int:
        return max(self.status_by_revision)

    @property
    def newest_status(self) -> str:
        return self.status_by_revision[self.newest_revision]

    @property
    def base_revision(self) -> int:
        """The revision that `helm upgrade` starts from: the last deployed one, or else the newest."""
        deployed = (number for number, status in self.status_by_revision.items() if status == "deployed")
        return max(deployed, default=self.newest_revision)

    async def read_release(self, client: Client, revision: int) -> HelmRelease:
        """Return the record of `revision`, read with `client`."""
        ref = self.storage_api.get_ref(next(item for item in self.records if _get_revision(item) == revision))
        record = await client.send_request("GET", self.storage_api.build_path(ref.namespace, ref.name))
        return decode_release(client.cluster, self.storage_api, record)

    async def find_rendered_revision(self, client: Client, release: HelmRelease) -> int:
        """Return the revision that rendered the manifest of `release`. A rollback copies an earlier one."""
        revision = int(release.content["version"])
        match = re.fullmatch(r"Rollback to (\d+)", release.content["info"].get("description", ""))
        if not match or (source := int(match[1])) >= revision:
            return revision
        if source not in self.status_by_revision:
            return source
        return await self.find_rendered_revision(client, await self.read_release(client, source))

    def plan_hiding(self) -> list[Change]:
        """Return the patches that hide all the records from Helm."""
        patch = Patch({"metadata": {"labels": {"owner": HIDDEN_OWNER}}})
        reason = "hides the revision from Helm, so that no Helm command changes or deletes its objects"
        return [
            Change.from_live_object(patch, self.storage_api, item, reason=reason) for item in self.records
        ]


async def list_histories(
    client: Client, names: Collection[str], namespaces: Collection[str], owner: str = HELM_OWNER
) -> list[HelmHistory]:
    """Return the history of each release whose records have `owner` and, unless it is empty, one of `names`.

    Only `namespaces` are searched if `client` may not list in the whole cluster.
    """
    name_selector = f",name in ({','.join(sorted(names))})" if names else ""
    selector = f"owner={owner},name,version" + name_selector * (len(name_selector) < MAX_SELECTOR_LENGTH)

    async def list_records(api: ApiResource, namespace: str) -> list[Object]:
        try:
            query = {"labelSelector": selector}
            return (await client.list_objects(api, namespace, query, metadata_only=True))[0]
        except ApiError as error:
            if error.code == 403 and not namespace and namespaces:
                lists = await gather_or_cancel(list_records(api, name) for name in namespaces)
                return [record for records in lists for record in records]
            if error.code == 403 and api.kind == "ConfigMap":  # so this user's Helm does not use them
                return []
            raise

    records_by_release: defaultdict[tuple[ApiResource, str, str], list[Object]] = defaultdict(list)
    lists = await gather_or_cancel(list_records(api, "") for api in STORAGE_RESOURCES)
    for api, records in zip(STORAGE_RESOURCES, lists, strict=True):
        for record in records:
            ref, labels = api.get_ref(record), get_labels(record)
            is_record = ref.name.startswith(RECORD_NAME_PREFIX) and labels["version"].isdecimal()
            if is_record and (not names or labels["name"] in names):
                records_by_release[api, ref.namespace, labels["name"]].append(record)
    return [
        HelmHistory(api, sorted(records, key=_get_revision))
        for (api, _, _), records in records_by_release.items()
    ]


async def find_base_release(
    client: Client, histories: Iterable[HelmHistory], namespace: str
) -> tuple[HelmHistory, HelmRelease] | None:
    """Return the one of `histories` whose release is in `namespace`, with its base revision, or None."""
    for history in sorted(histories, key=lambda item: item.storage_namespace != namespace):
        release = await history.read_release(client, history.base_revision)
        if release.namespace == namespace:
            return history, release
    return None


def set_patch_owner(change: Change[Patch], owner: Object) -> Change[Patch]:
    """Return `change`, which hides a record, so that the record is also deleted with the object `owner`.

    Otherwise its name would block a later `helm install`. An owner must be in the same namespace.
    """
    if change.ref.namespace != owner["metadata"]["namespace"]:
        return change
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    patch = with_metadata(change.operation.merge_patch, ownerReferences=[reference])
    return replace(change, operation=msgspec.structs.replace(change.operation, merge_patch=patch))


def _get_revision(record: Object) -> int:
    return int(get_labels(record)["version"])
