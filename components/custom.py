"""A project's own component, defined by a spec and a pure function that returns its objects."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import orjson
import pulumi

from components.clusters import ClusterChoice
from components.component import Component
from components.fleet import Fleet
from components.framework.apply_spec import ApplySpec
from components.framework.declare import DeclareContext, DeclareResult
from components.framework.sources import load_inline_objects
from components.framework.units import Unit, UnitSpec, list_tree_files
from components.spec import DnsLabel
from tenantry.errors import TenantryError
from tenantry.kube.manifests.documents import Document
from tenantry.kube.model.declaration import Declaration, DeclaredObject
from tenantry.kube.model.objects import Object
from tenantry.user_code import wrap_user_exception


class CustomSpec(ApplySpec, UnitSpec):
    """The settings that every entry of a custom component has. A subclass adds the component's own."""

    clusters: ClusterChoice
    """Cluster names, or a label selector."""
    namespace: DnsLabel = "default"
    """The default for namespaced objects without `metadata.namespace`."""


S = TypeVar("S", bound=CustomSpec)


@dataclass(frozen=True)
class Cluster:
    """The entry of `tenantry:clusters` that objects are rendered for."""

    name: str
    labels: Mapping[str, str]


@dataclass(frozen=True)
class CustomComponentArgs(Generic[S]):
    fleet: Fleet
    entries: Mapping[str, S]
    render: Callable[[str, S, Cluster], Iterable[Object]]  # takes an entry's key, its spec and a cluster


class CustomComponent(Component, Generic[S]):
    """Error messages use `name` as the key of the stack file's section that `args.entries` is from."""

    is_divisible = True

    def __init__(
        self, name: str, args: CustomComponentArgs[S], opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("CustomComponent", name, args.fleet, opts)
        self._section, self._render = name, args.render
        self._resolved_entries = args.fleet.resolve_spec(name, dict(args.entries))
        list_files = partial(list_tree_files, [getattr(inspect.getmodule(args.render), "__file__", None)])
        units = [
            (Unit(f"{name}.{key}", spec, list_files), spec.clusters) for key, spec in args.entries.items()
        ]
        self.deploy_to_clusters(name, self.add_units(units))

    async def declare_objects(self, context: DeclareContext) -> DeclareResult:
        """Return the objects rendered for each entry of `context.units`."""
        entries = (await self._resolved_entries).value
        name = context.client.cluster
        cluster = Cluster(name, dict(self._fleet.clusters[name].labels))
        keys, objects = [unit.removeprefix(f"{self._section}.") for unit in context.units], []
        for key in keys:
            spec, config_path = entries[key], f"{self._section}.{key}"
            options = spec.build_apply_options(config_path, spec.namespace)
            rendered = call_render(partial(self._render, key, spec, cluster), config_path, name)
            objects += [
                DeclaredObject(body, origin, options)
                for body, origin in convert_to_documents(rendered, config_path)
            ]
        timeout = max(entries[key].timeout for key in keys)
        return DeclareResult(Declaration(objects, timeout=timeout))


def call_render(render: Callable[[], Any], config_path: str, cluster: str) -> list[Object]:
    """Return the objects from `render`, the render function of the entry `config_path` on `cluster`.

    Reject None and empty objects, which would otherwise retire the objects that they were meant to be.
    """
    subject = f"tenantry:{config_path} on cluster {cluster}: the render function"
    try:
        result = render()
        objects = list(result) if isinstance(result, Iterable) and not isinstance(result, Mapping) else None
    except Exception as error:
        raise wrap_user_exception(subject, error) from None
    if objects is None:
        raise TenantryError(f"{subject} returned {type(result).__name__}. It must return a list of objects.")
    for index, obj in enumerate(objects):
        if not obj or not isinstance(obj, Mapping):
            raise TenantryError(f"{subject} returned a list whose item {index} is not a Kubernetes object.")
    return objects


def convert_to_documents(objects: list[Object], config_path: str) -> list[Document]:
    """Return validated copies of `objects`, which the render function returned for `config_path`."""
    try:
        # The plan compares JSON values, so a tuple must become a list.
        json_objects = orjson.loads(orjson.dumps(objects))
    except orjson.JSONEncodeError as error:
        raise TenantryError(
            f"tenantry:{config_path}: the render function returned a value that is not JSON: {error}. "
            "Use only dicts with string keys, lists, strings, numbers, booleans and None."
        ) from None
    return load_inline_objects(json_objects, config_path)
