"""Loads a profile's resources from the stack file or a ZoneUsageProfile, and copies them per Namespace."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import orjson

from components.framework.run_context import RunContext
from components.framework.snapshot import InputSnapshot
from components.usage_profiles.spec import LABEL_VALUE_PATTERN, ProfileSpec
from tenantry.errors import TenantryError
from tenantry.kube.manifests.documents import parse_values
from tenantry.kube.manifests.normalize import normalize_object
from tenantry.kube.model import ownership
from tenantry.kube.model.declaration import DeclaredObject
from tenantry.kube.model.deletion_policy import DeletionPolicy
from tenantry.kube.model.objects import Object, get_annotations, get_labels, get_nested, with_metadata
from tenantry.kube.model.selectors import SelectorTerm, matches_terms
from tenantry.user_code import wrap_user_exception

Transformer = Callable[[Object, Object, Callable[[str], None]], None]

PROFILE_LABEL = "cloud-agent.appuio.io/usage-profile"


@dataclass(frozen=True)
class Profile:
    name: str
    selectors: list[list[SelectorTerm]]
    resources: list[DeclaredObject]

    def matches_namespace(self, namespace: Object) -> bool:
        """Return whether the labels of `namespace` match any of the profile's selectors."""
        return any(matches_terms(get_labels(namespace), terms) for terms in self.selectors)

    def build_objects(
        self, namespace: Object, transformers: Sequence[Transformer], warn: Callable[[str], None]
    ) -> Iterator[DeclaredObject]:
        """Yield a copy of each resource for `namespace`, mutated by `transformers`, which receive `warn`."""
        for resource, serialized_body in zip(self.resources, self._serialized_bodies, strict=True):
            body = orjson.loads(serialized_body)
            body["metadata"]["namespace"] = namespace["metadata"]["name"]
            for transform in transformers:
                try:
                    transform(body, namespace, warn)
                except Exception as error:
                    subject = f"{resource.origin}, Namespace {namespace['metadata']['name']}: a transformer"
                    raise wrap_user_exception(subject, error) from None
            yield DeclaredObject(body, resource.origin, resource.options)

    @cached_property
    def _serialized_bodies(self) -> list[bytes]:
        return [orjson.dumps(resource.body) for resource in self.resources]


def read_profile(key: str, spec: ProfileSpec, run_context: RunContext) -> Profile:
    """Return the profile that `spec` declares as `usageProfiles.<key>`, reading files through `run_context`.

    Raise TenantryError if its manifest or one of its resources is invalid.
    """
    config_path = f"usageProfiles.{key}"
    name, resources = (
        _load_manifest(spec.manifest, config_path, run_context.inputs)
        if spec.manifest
        else (key, spec.resources or {})
    )
    # A reconcile run does not wait, so that one tenant's slow pod cannot delay another tenant's quota.
    options = msgspec.structs.replace(
        spec.build_apply_options(config_path, "default"), wait=spec.wait and not run_context.is_reconcile_run
    )
    declared_objects = []
    for object_name, raw_body in sorted(resources.items()):
        origin = f"resource {object_name} of profile {name}"
        if not isinstance(raw_body, dict) or not isinstance(metadata := raw_body.get("metadata") or {}, dict):
            raise TenantryError(f"{origin}: expected an object with apiVersion and kind.")
        body = normalize_object(
            raw_body | {"metadata": metadata | {"name": object_name, "namespace": None}}, origin
        )
        annotations = get_annotations(body) | {
            ownership.ON_REMOVAL_ANNOTATION: DeletionPolicy.WITH_NAMESPACE.value
        }
        declared_objects.append(
            DeclaredObject(
                with_metadata(body, labels=get_labels(body) | {PROFILE_LABEL: name}, annotations=annotations),
                origin,
                options,
            )
        )
    return Profile(name, spec.selectors, declared_objects)


def _load_manifest(
    source: str | Object, config_path: str, inputs: InputSnapshot
) -> tuple[str, dict[str, Any]]:
    try:
        documents = (
            [document for _, document in parse_values(inputs.read_file(source), source) if document]
            if isinstance(source, str)
            else [source]
        )
    except OSError as error:
        raise TenantryError(
            f"{source} cannot be read: {error.strerror}. "
            f"{config_path}.manifest is relative to the project root."
        ) from None
    manifest = documents[0] if len(documents) == 1 else None
    name, resources = (
        get_nested(manifest, "metadata", "name"),
        get_nested(manifest, "spec", "upstreamSpec", "resources"),
    )
    has_valid_name = isinstance(name, str) and re.fullmatch(LABEL_VALUE_PATTERN, name, re.ASCII)
    if get_nested(manifest, "kind") != "ZoneUsageProfile" or not (
        has_valid_name and resources and isinstance(resources, dict)
    ):
        raise TenantryError(
            f"tenantry:{config_path}.manifest must be one ZoneUsageProfile, "
            "with metadata.name and spec.upstreamSpec.resources."
        )
    return name, resources
