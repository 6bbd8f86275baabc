"""Decides what happens to the dependents of deleted objects, both when planning and when deleting.

A protected dependent is detached from its deleted owners, and the garbage collector deletes the rest. If a
protected dependent might not be listable, the owner is deleted with propagationPolicy Orphan instead.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tenantry.kube.client.http import ApiError
from tenantry.kube.client.tasks import gather_or_cancel, run_for_each
from tenantry.kube.deletion import guards
from tenantry.kube.deletion.owner_graph import OwnerGraphNode, get_owner_kind, get_owner_references
from tenantry.kube.deletion.owner_reader import CLUSTER_SCOPE, OwnerReader
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Change, Dependent, select_changes
from tenantry.kube.model.objects import (
    CRD,
    NAMESPACE,
    PVC,
    PVCS,
    SECRET,
    SECRETS,
    ApiResource,
    ObjectRef,
    get_nested,
    is_terminating,
)
from tenantry.kube.model.operations import Purge
from tenantry.kube.model.stages import WORKLOAD_KINDS

PREREQUISITE_KINDS = (NAMESPACE, CRD)  # deleting one also deletes the objects in it, or of its kind


@dataclass(frozen=True)
class CascadeOptions:
    kept_uids: Collection[str] = ()  # declared or orphaned objects, which may lack ownership metadata
    declared_refs: Collection[ObjectRef] = ()  # these keep an owned Namespace or CRD in use
    later_deletes: Mapping[ObjectRef, str] = field(default_factory=dict)  # UIDs that a later stage deletes
    data_only: bool = False  # find only the dependents that hold data, which takes fewer LIST requests
    any_owner: bool = False  # count an object as deleted once any of its owners is, not only all


async def predict_cascade(
    reader: OwnerReader, deletes: Sequence[Change], options: CascadeOptions
) -> list[Change]:
    """Return `deletes` with `dependents`, `orphan_reason` and `unlistable_kinds` set, as `options` specify.

    The cluster is read through `reader`, and nothing is written.
    """
    return await _CascadePredictor(reader, deletes, options).run() if deletes else []


def get_collected_uids(deletes: Iterable[Change]) -> dict[ObjectRef, str]:
    """Return the UIDs, by ref, that are garbage-collected with `deletes`, except Namespaces and CRDs."""
    collected = (d for change in deletes for d in change.dependents if not d.detached_from)
    return {d.ref: d.uid for d in collected if d.ref.group_kind not in PREREQUISITE_KINDS}


class _CascadePredictor:
    def __init__(self, reader: OwnerReader, deletes: Sequence[Change], options: CascadeOptions) -> None:
        self.reader, self.graph, self.deletes, self.options = reader, reader.graph, deletes, options
        self.root_uids = {change.uid for change in deletes}
        self.scopes = {change.ref.namespace for change in deletes}
        self.deleted_namespaces = {c.ref.name for c in deletes if c.ref.group_kind == NAMESPACE}
        purge_rules = (change.operation.rule for change in select_changes(deletes, Purge))
        self.secret_scopes = {rule.namespace for rule in purge_rules if rule.keeps_data}
        self.disposable_claim_uids: set[str] = set()
        self.prerequisites_in_use: set[ObjectRef] = set()

    async def run(self) -> list[Change]:
        data_nodes = await self._load_graph()
        reasons = await self._find_orphan_reasons(data_nodes)
        cascading_uids = self.root_uids - reasons.keys()
        reachable_nodes = list(self.graph.walk_dependents(cascading_uids))
        if self.options.data_only and any(
            node.ref.group_kind in PREREQUISITE_KINDS for node in reachable_nodes
        ):
            await self.reader.load_all_kinds(self.scopes)  # any object can keep a Namespace or CRD in use
            reachable_nodes = list(self.graph.walk_dependents(cascading_uids))
        await self.reader.load_owners(reachable_nodes)
        await run_for_each(
            (node for node in reachable_nodes if node.ref.group_kind == PVC), self._check_claim
        )
        deleted_uids = await self._find_deleted_uids(cascading_uids)
        unlistable_by_scope = {}
        for scope in () if self.options.data_only else self.scopes:
            unlistable_by_scope[scope] = await self.reader.get_unlistable_kinds(scope)
        return [
            replace(change, orphan_reason=reasons[change.uid], dependents=(), unlistable_kinds=())
            if change.uid in reasons
            else replace(
                change,
                dependents=self._list_dependents(change.uid, deleted_uids),
                unlistable_kinds=unlistable_by_scope.get(change.ref.namespace, ()),
            )
            for change in self.deletes
        ]

    async def _get_data_apis(self, scope: str) -> list[ApiResource]:
        apis = [PVCS]
        if scope == CLUSTER_SCOPE:
            discovery = await self.reader.get_discovery()
            apis = list(filter(None, map(discovery.get_preferred_resource, guards.DATA_KINDS)))
        return [*apis, SECRETS] if self._keeps_secrets(scope) else apis

    def _keeps_secrets(self, namespace: str) -> bool:
        return not self.secret_scopes.isdisjoint([namespace, CLUSTER_SCOPE])

    async def _load_graph(self) -> list[OwnerGraphNode]:
        """Return the objects in scope that hold data, and their transitive owners."""
        if not self.options.data_only:
            await self.reader.load_all_kinds(self.scopes)
        scopes_by_api: dict[ApiResource, set[str]] = {}
        for scope in self.scopes:
            for api in await self._get_data_apis(scope):
                scopes_by_api.setdefault(api, set()).add(scope)
        lists = await gather_or_cancel(
            self.reader.load_kind(api, scopes) for api, scopes in scopes_by_api.items()
        )
        for change in self.deletes:
            metadata = {"name": change.ref.name, "namespace": change.ref.namespace, "uid": change.uid}
            self.graph.add_object(change.api, {"metadata": metadata})
        return await self.reader.load_owners(
            n for nodes in lists for n in nodes if not is_terminating(n.live)
        )

    async def _find_orphan_reasons(self, data_nodes: Collection[OwnerGraphNode]) -> dict[str, str]:
        """Return an orphan reason, by UID, for each delete that could cascade to data that cannot be read."""
        reason_by_scope: dict[str, str] = {}
        for node in sorted(data_nodes, key=lambda node: node.ref) if self.reader.unreadable_uids else ():
            for owner in get_owner_references(node.live):
                if owner["uid"] in self.reader.unreadable_uids and not guards.has_ephemeral_claim_name(
                    node.live
                ):
                    reason = f"{owner['kind']} {owner['name']}, which owns {node.ref}, cannot be read"
                    reason_by_scope |= dict.fromkeys([node.ref.namespace, CLUSTER_SCOPE], reason)
        for scope in self.scopes:
            apis = await self._get_data_apis(scope)
            unlistable_apis = [api for api in apis if self.reader.is_unlistable(api.group_kind, scope)]
            # Authorization precedes routing, so an unserved kind, such as claims on kcp, can also return 403.
            served_kinds = (await self.reader.get_discovery()).resources_by_kind if unlistable_apis else {}
            if plurals := [api.plural for api in unlistable_apis if api.group_kind in served_kinds]:
                reason_by_scope[scope] = f"{', '.join(plurals)} cannot be listed"
        reasons = {change.uid: change.orphan_reason for change in self.deletes if change.orphan_reason}

        async def check_delete(change: Change) -> None:
            # Orphaning leaks a workload's ReplicaSets and finished pods, so do it only to protect a claim.
            if change.ref.group_kind in WORKLOAD_KINDS:
                live = await self.reader.client.get(change.api, change.ref)
                if not live or not guards.mounts_claim(live) or guards.describe_claim_deletion(live):
                    return
            reasons.setdefault(change.uid, reason_by_scope[change.ref.namespace])

        await run_for_each((c for c in self.deletes if c.ref.namespace in reason_by_scope), check_delete)
        return reasons

    async def _check_claim(self, claim: OwnerGraphNode) -> None:
        """Record `claim` as disposable if its owner's spec tells Kubernetes to delete it."""
        for reference in get_owner_references(claim.live):
            owner = self.graph.nodes.get(reference["uid"])
            # A purge with `keeps_data` overrides a StatefulSet's claim retention policy.
            keeps_data = self._keeps_secrets(claim.ref.namespace) and reference["kind"] == "StatefulSet"
            if owner and get_owner_kind(reference) in guards.CLAIM_TEMPLATE_KINDS and not keeps_data:
                with suppress(ApiError):  # the claim stays protected if its owner cannot be read
                    live = await self.reader.client.get(owner.api, owner.ref)
                    is_same_owner = get_nested(live, "metadata", "uid") == owner.uid
                    if live and is_same_owner and guards.is_disposable_claim(claim.ref.name, live):
                        self.disposable_claim_uids.add(claim.uid)

    def _is_protected(self, node: OwnerGraphNode) -> bool:
        ref, live = node.ref, node.live
        if is_terminating(live) or node.uid in self.root_uids or ref.namespace in self.deleted_namespaces:
            return False
        if node.uid in self.options.kept_uids or ref in self.prerequisites_in_use:
            return True
        if self.options.later_deletes.get(ref) == node.uid or guards.is_controller_managed(ref, live):
            return False
        if ownership.get_owner(ref, live) or (
            ref.group_kind == SECRET and self._keeps_secrets(ref.namespace)
        ):
            return True
        return node.uid not in self.disposable_claim_uids and bool(guards.get_retention_reason(ref, live))

    async def _find_deleted_uids(self, cascading_uids: set[str]) -> set[str]:
        """Return the UIDs deleted with `cascading_uids`. Iterate until none is a Namespace or CRD in use."""
        while True:
            deleted_uids = self.graph.find_deleted_uids(
                cascading_uids, self._is_protected, any_owner=self.options.any_owner
            )
            collected_uids = {self.graph.nodes[uid].ref: uid for uid in deleted_uids - self.root_uids}
            if not any(ref.group_kind in PREREQUISITE_KINDS for ref in collected_uids):
                return deleted_uids
            planned_uids = {**self.options.later_deletes, **{c.ref: c.uid for c in self.deletes}}
            uid_by_deleted_ref = collected_uids | {
                ref: uid for ref, uid in planned_uids.items() if ref.group_kind not in PREREQUISITE_KINDS
            }
            protected_refs = [
                node.ref for node in self.graph.walk_dependents(deleted_uids) if self._is_protected(node)
            ]
            in_use = await guards.find_prerequisites_in_use(
                self.reader.client,
                await self.reader.get_discovery(),
                uid_by_deleted_ref,
                {*self.options.declared_refs, *protected_refs},
            )
            if in_use.keys() <= self.prerequisites_in_use:
                return deleted_uids
            self.prerequisites_in_use |= in_use.keys()

    def _list_dependents(self, root_uid: str, deleted_uids: set[str]) -> tuple[Dependent, ...]:
        dependents = []
        for node in self.graph.walk_dependents([root_uid], lambda node: node.uid in deleted_uids):
            if self._is_protected(node):
                owner_uids = [owner["uid"] for owner in get_owner_references(node.live)]
                detached_from = tuple(uid for uid in owner_uids if uid in deleted_uids)
                dependents.append(Dependent(node.api, node.ref, node.uid, detached_from))
                continue
            is_collected = node.uid in deleted_uids and node.uid not in self.root_uids
            if is_collected and not guards.is_controller_managed(node.ref, node.live):
                dependents.append(Dependent(node.api, node.ref, node.uid))
        return tuple(sorted(dependents, key=lambda dependent: dependent.ref))
