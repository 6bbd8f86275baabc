"""Reads and writes Helm's release records, and patches one so that `helm uninstall` keeps certain objects.

Helm decides what to keep from the manifest in its record, not from the live objects. The keep policy is
therefore added to that record, whose values and history are unchanged.
"""

import gzip
import json
import re
from base64 import b64decode, b64encode
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tenantry.errors import Cause, ObjectError
from tenantry.kube.client.http import Client
from tenantry.kube.deletion.guards import KEEP_ANNOTATION
from tenantry.kube.manifests import yaml_parser
from tenantry.kube.model.change import Change
from tenantry.kube.model.objects import (
    CRD,
    SECRETS,
    ApiResource,
    Object,
    ObjectRef,
    get_annotations,
    get_labels,
    get_nested,
    with_metadata,
)
from tenantry.kube.model.operations import Patch
from tenantry.kube.model.tool_metadata import HELM_NAME_ANNOTATION, HELM_NAMESPACE_ANNOTATION

STORAGE_RESOURCES = (SECRETS, ApiResource("", "v1", "ConfigMap", "configmaps", True))


@dataclass(frozen=True)
class HelmRelease:
    """A Helm release: its storage object `record`, of `storage_api`, and the decoded `content`."""

    storage_api: ApiResource
    record: Object
    content: Object

    @property
    def namespace(self) -> str:
        return str(self.content.get("namespace") or self.record["metadata"]["namespace"])

    def plan_patch(self, reason: str, **fields: object) -> list[Change]:
        """Return the change, with `reason`, that sets `fields` in the release, or none if they are set."""
        if self.content | fields == self.content:
            return []
        version = {"resourceVersion": self.record["metadata"]["resourceVersion"]}
        patch = {"metadata": version, "data": encode_release(self.storage_api, self.content | fields)}
        return [Change.from_live_object(Patch(patch), self.storage_api, self.record, reason=reason)]


async def read_latest_release(client: Client, namespace: str, name: str) -> HelmRelease | None:
    """Return the latest revision of the Helm release `name` in `namespace`, or None if it has none."""
    for storage_api in STORAGE_RESOURCES:
        records, _ = await client.list_objects(
            storage_api, namespace, {"labelSelector": f"owner=helm,name={name}"}
        )
        if latest := max(records, key=lambda record: int(get_labels(record)["version"]), default=None):
            return decode_release(client.cluster, storage_api, latest)
    return None


async def protect_from_uninstall(
    client: Client, retained_objects: Mapping[ObjectRef, Object]
) -> list[Change]:
    """Return the patches that stop `helm uninstall` from deleting `retained_objects`, or any CRD."""
    annotation_maps = (get_annotations(obj) for obj in retained_objects.values())
    releases = {
        (annotations[HELM_NAMESPACE_ANNOTATION], annotations[HELM_NAME_ANNOTATION])
        for annotations in annotation_maps
        if {HELM_NAME_ANNOTATION, HELM_NAMESPACE_ANNOTATION} <= set(annotations)
    }
    changes = []
    for namespace, name in sorted(releases):
        if release := await read_latest_release(client, namespace, name):
            reason = f"so that `helm uninstall {name}` keeps the CRDs, roles and webhooks"
            changes += release.plan_patch(
                reason, manifest=add_keep_policy(release.content["manifest"], retained_objects)
            )
    return changes


def add_keep_policy(manifest: str, retained_refs: Collection[ObjectRef]) -> str:
    """Return `manifest` with the keep policy on each CRD and each object in `retained_refs`."""

    def annotate_document(document: str) -> str:
        body = next((value for _, value in yaml_parser.parse_yaml_documents(document)), None)
        if not get_nested(body, "metadata", "name"):
            return document
        ref = ObjectRef.from_object(body or {})._replace(namespace="")
        if (ref not in retained_refs and ref.group_kind != CRD) or KEEP_ANNOTATION.items() <= get_annotations(
            body or {}
        ).items():
            return document
        annotated = with_metadata(body or {}, annotations=get_annotations(body or {}) | KEEP_ANNOTATION)
        source_comments = "".join(re.findall(r"(?m)^# Source: .*\n", document))
        return f"\n{source_comments}{json.dumps(annotated, ensure_ascii=False)}\n"

    return "---".join(map(annotate_document, re.split(r"(?m)^---(?=\s*$)", manifest)))


def encode_release(storage_api: ApiResource, content: Object) -> dict[str, str]:
    """Return the `data` of the object of `storage_api` that stores the release `content`."""
    data = gzip.compress(json.dumps(content).encode(), mtime=0)
    for _ in range(_count_base64_layers(storage_api)):
        data = b64encode(data)
    return {"release": data.decode()}


def _count_base64_layers(storage_api: ApiResource) -> int:
    """Return the number of base64 layers around the gzipped JSON in an object of `storage_api`."""
    return 2 if storage_api == SECRETS else 1


def decode_release(cluster: str, storage_api: ApiResource, record: Object) -> HelmRelease:
    """Return the release in `record`, an object of `storage_api` on `cluster`, or raise `ObjectError`."""
    try:
        data = record["data"]["release"].encode()
        for _ in range(_count_base64_layers(storage_api)):
            data = b64decode(data)
        content = {"manifest": "", "info": {}} | json.loads(gzip.decompress(data))
        list(yaml_parser.parse_yaml_documents(content["manifest"]))
    except (KeyError, ValueError, OSError, EOFError, yaml_parser.YamlSyntaxError):
        raise ObjectError(
            cluster,
            storage_api.get_ref(record),
            Cause.MIGRATION_BLOCKED,
            f"{storage_api.get_ref(record)} is a Helm release record that cannot be read, so "
            "`helm uninstall` could delete objects that must be retained. "
            "Delete the record, which does not affect the installed objects.",
        ) from None
    return HelmRelease(storage_api, record, content)
