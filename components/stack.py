"""The stack file, read and validated in full before any resource is declared."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, overload

import pulumi

from components.apps.spec import AppSpec
from components.clusters import ClusterName, ClusterSpec
from components.config.files import NAMESPACE, ConfigFiles, load_config_files
from components.config.includes import merge_includes
from components.config.misplaced import MisplacedKeyFinder
from components.config.provenance import decode_sections, get_config, match_nodes
from components.config.scalars import find_ambiguous_scalars
from components.config.sections import Sections
from components.edge.spec import EdgeSpec
from components.external_secrets.spec import ExternalSecretsSpec
from components.framework.run_context import RunContext, get_run_context
from components.framework.stack_file import get_secret_paths, type_encrypted_answers
from components.kustomize import KustomizeSpec
from components.manifests import ManifestSetSpec
from components.market_network.spec import NetworkSpec
from components.spec import DnsLabel, NonEmptyString, Spec, validate_spec
from components.usage_profiles.spec import ProfileName, ProfileSpec
from tenantry.errors import TenantryError, raise_errors
from tenantry.kube.model.json_values import KeyPath
from tenantry.kube.model.objects import get_nested


class StackSpec(Spec):
    clusters: dict[ClusterName, ClusterSpec]
    """The [clusters](stack-file.md), keyed by the names that the other sections refer to."""
    include: list[NonEmptyString] = []
    """Files, or directories of files, with [shared sections](stack-file.md#includes)."""
    manifests: dict[str, ManifestSetSpec] = {}
    """Sets of [plain YAML and JSON](manifests.md)."""
    external_secrets: dict[str, ExternalSecretsSpec] = {}
    """[ESO running outside the cluster](external-secrets.md), keyed by cluster."""
    market_networks: dict[str, NetworkSpec] = {}
    """[Networks](market-networks.md) of app workspaces."""
    apps: dict[DnsLabel, AppSpec] = {}
    """[Helm charts](apps.md), each rolled out to its targets."""
    usage_profiles: dict[ProfileName, ProfileSpec] = {}
    """[Quotas and defaults](usage-profiles.md) for tenants' Namespaces."""
    edge: dict[str, EdgeSpec] = {}
    """The permissions of [edge nodes](edge.md), keyed by cluster."""
    kustomize: dict[DnsLabel, KustomizeSpec] = {}
    """[Kustomize directories](manifests.md#kustomize)."""


S = TypeVar("S", bound=StackSpec)


@overload
def read_stack() -> StackSpec: ...
@overload
def read_stack(model: type[S]) -> S: ...
def read_stack(model: type[StackSpec] = StackSpec) -> StackSpec:
    """Return the stack's config as `model`. A subclass of StackSpec adds the project's own sections."""
    reject_redefined_sections(model)
    error_prefix = f"stack {pulumi.get_stack()}"
    run_context = get_run_context()
    run_context.start()  # a reconcile run restores the config that was validated when it was deployed
    config = run_context.inputs.get_or_record(
        "config",
        lambda: check_config(
            get_config(), load_config_files(), get_secret_paths, error_prefix, model, run_context
        ),
    )
    return parse_stack(config, error_prefix, model)


def reject_redefined_sections(model: type[StackSpec]) -> None:
    """Raise TenantryError if `model` gives the name of a built-in section to a section of another type."""
    for name, field in StackSpec.model_fields.items():
        if model.model_fields[name].annotation != field.annotation:
            raise TenantryError(f"{model.__name__}.{name} redefines a built-in section. Rename that field.")


def check_config(
    config: Mapping[str, str],
    files: ConfigFiles,
    find_secret_paths: Callable[[], set[KeyPath]],
    error_prefix: str,
    model: type[StackSpec] = StackSpec,
    run_context: RunContext | None = None,
) -> dict[str, str]:
    """Validate `config` against `model` and its source `files`. Return the sections as JSON by key.

    They contain those of the included files.
    Raise TenantryError, with `error_prefix`, for every key or value that would be ignored or misread.
    `find_secret_paths` returns the key paths of the encrypted values. An invalid unit that `run_context`
    skips is omitted, and recorded there.
    """
    raise_errors(error_prefix, MisplacedKeyFinder(model, config, files).find_errors())
    secret_paths = find_secret_paths()
    sections = type_encrypted_answers(decode_sections(config), secret_paths)
    merged = Sections(sections, nodes := match_nodes(sections, files))
    raise_errors(
        error_prefix, merge_includes(merged, [str(field.alias) for field in model.model_fields.values()])
    )

    def validate_sections(subset: dict[str, Any]) -> None:
        spec = validate_spec(model, subset, error_prefix, merged.locate_path)
        raise_errors(error_prefix, find_ambiguous_scalars(spec, subset, nodes, secret_paths))

    try:
        validate_sections(sections)
    except TenantryError:
        if not run_context:
            raise
        sections = _omit_invalid_units(sections, validate_sections, run_context)
        validate_sections(sections)
    return {f"{NAMESPACE}:{name}": json.dumps(section) for name, section in sections.items()}


def _omit_invalid_units(
    sections: Mapping[str, Any], validate_sections: Callable[[dict[str, Any]], None], run_context: RunContext
) -> dict[str, Any]:
    """Return `sections` without the entries that `run_context` skips and `validate_sections` rejects."""
    remaining_sections = dict(sections)
    for section, entries in sections.items():
        for key, entry in entries.items() if section != "clusters" and isinstance(entries, dict) else ():
            address, is_suspended = f"{section}.{key}", get_nested(entry, "suspend") is True
            if is_suspended or not run_context.selection.matches_unit(address):
                try:
                    validate_sections({"clusters": {}, section: {key: entry}})
                except TenantryError:
                    run_context.invalid_units[address] = is_suspended
                    remaining_sections[section] = {
                        name: item for name, item in remaining_sections[section].items() if name != key
                    }
    return remaining_sections


def parse_stack(
    config: Mapping[str, str], error_prefix: str, model: type[StackSpec] = StackSpec
) -> StackSpec:
    """Return the sections of `config` as a `model`, or raise TenantryError with `error_prefix`."""
    return validate_spec(model, decode_sections(config), error_prefix)
