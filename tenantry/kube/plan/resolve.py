"""Resolves declared objects to the API resources that a cluster serves or that declared CRDs define."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from tenantry.errors import Cause, ObjectError
from tenantry.kube.client.discovery import Discovery, list_crd_resources
from tenantry.kube.client.workspaces import strip_creator_annotation
from tenantry.kube.manifests.duplicates import Deduplication, deduplicate_lists, resolve_target_ports
from tenantry.kube.model import ownership
from tenantry.kube.model.declaration import ApplyOptions, DeclaredObject
from tenantry.kube.model.ignored_fields import IgnoredFields
from tenantry.kube.model.object_rules import NO_RULES, ObjectRules
from tenantry.kube.model.objects import CRD, SERVICE, WORKSPACE, ApiResource, GroupKind, Object, ObjectRef


@dataclass(frozen=True, slots=True)
class DesiredObject:
    api: ApiResource
    ref: ObjectRef
    body: Object
    digest: str
    origin: str
    options: ApplyOptions
    create_body: Object  # `body` plus the fields that are sent only on create
    rules: ObjectRules = NO_RULES
    # Those of `rules` and, once the live object is known, those that are ignored by default.
    ignored: IgnoredFields = NO_RULES.ignored
    dropped_items: Sequence[str] = ()  # list items that a later one repeats


class ResourceResolver:
    def __init__(self, discovery: Discovery, declared_objects: Iterable[DeclaredObject]) -> None:
        self.discovery = discovery
        self.crds: dict[GroupKind, ObjectRef] = {}
        crd_resources: dict[GroupKind, list[ApiResource]] = {}
        self._workloads_with_dropped_ports: dict[str, list[Deduplication]] = {}  # by namespace
        for declared in declared_objects:
            if (deduplication := deduplicate_lists(declared.body)) and deduplication.port_by_dropped_name:
                namespace = declared.body["metadata"].get("namespace") or declared.options.namespace
                self._workloads_with_dropped_ports.setdefault(namespace, []).append(deduplication)
            if declared.body["kind"] == CRD[1] and (apis := list_crd_resources(declared.body)):
                crd_resources[apis[0].group_kind] = apis
                self.crds[apis[0].group_kind] = ObjectRef(*CRD, "", declared.body["metadata"]["name"])
        self.resources_by_kind = discovery.resources_by_kind | crd_resources

    def resolve_object(self, declared: DeclaredObject) -> DesiredObject:
        """Return `declared` with its API resource, namespace and digest.

        Raise `ObjectError` if its kind is unknown or it is outside the namespace that it is confined to.
        """
        group, _, version = declared.body["apiVersion"].rpartition("/")
        apis = self.resources_by_kind.get((group, declared.body["kind"]), [])
        api = next((api for api in apis if api.version == version), None)
        if not api:
            ref = ObjectRef.from_object(declared.body)
            message = f"{ref} ({declared.origin}): {self._describe_unknown_kind(declared.body)}"
            raise ObjectError(self.discovery.cluster, ref, Cause.UNKNOWN_KIND, message)
        metadata = dict(declared.body["metadata"])
        namespace = metadata.pop("namespace", "") or declared.options.namespace
        if api.namespaced:
            metadata["namespace"] = namespace
        deduplication = deduplicate_lists(declared.body)
        create_body = {**(deduplication.body if deduplication else declared.body), "metadata": metadata}
        if api.group_kind == SERVICE:
            create_body = resolve_target_ports(
                create_body, self._workloads_with_dropped_ports.get(namespace, ())
            )
        ref = api.get_ref(create_body)
        if declared.options.is_confined and ref.namespace != declared.options.namespace:
            raise ObjectError(
                self.discovery.cluster,
                ref,
                Cause.INVALID_DECLARATION,
                f"{ref} ({declared.origin}) would be outside Namespace {declared.options.namespace}. "
                "Remove its metadata.namespace, or move it to a manifest set.",
            )
        body = strip_creator_annotation(create_body) if ref.group_kind == WORKSPACE else create_body
        return DesiredObject(
            api,
            ref,
            body,
            ownership.compute_digest(ref, body),
            declared.origin,
            declared.options,
            create_body,
            rules := declared.options.select_rules(ref),
            rules.ignored,
            deduplication.dropped_items if deduplication else (),
        )

    def get_readable_resource(self, api: ApiResource) -> ApiResource | None:
        """Return the kind of `api` at its version if that is served, else at the preferred one, or None."""
        served_apis = self.discovery.resources_by_kind.get(api.group_kind, [])
        return next(
            (served for served in served_apis if served.version == api.version),
            self.discovery.get_preferred_resource(api.group_kind),
        )

    def list_prerequisites(self, ref: ObjectRef) -> list[ObjectRef]:
        """Return the Namespace and the declared CRD that must exist before `ref` can be created."""
        namespace_refs = [ObjectRef("", "Namespace", "", ref.namespace)] if ref.namespace else []
        return [*namespace_refs, crd] if (crd := self.crds.get(ref.group_kind)) else namespace_refs

    def _describe_unknown_kind(self, body: Object) -> str:
        group, kind = ObjectRef.from_object(body).group_kind
        if group in self.discovery.unavailable_groups:
            return f"API group {group} is unavailable. Check its APIService."
        message = f"the cluster does not serve {kind} in {body['apiVersion']}."
        if alternatives := [
            api for apis in self.resources_by_kind.values() for api in apis if api.kind == kind
        ]:
            return f"{message} Use {' or '.join(api.api_version for api in alternatives)}."
        if similar_kinds := get_close_matches(
            kind,
            [known_kind for known_group, known_kind in self.resources_by_kind if known_group == group],
            1,
            0.75,
        ):
            return f"{message} Did you mean {similar_kinds[0]}?"
        return f"{message} Add its CRD to the stack, or install it first."
