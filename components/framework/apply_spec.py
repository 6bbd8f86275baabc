"""The apply settings shared by the components that apply users' objects."""

from typing import Annotated, Any

from pydantic import PlainValidator

from components.framework.rule_specs import HealthCheckSpec, IgnoreSpec
from components.spec import Seconds, Spec
from tenantry.kube.model.declaration import ApplyOptions


def _validate_adopt(value: Any) -> bool | list[str]:
    if isinstance(value, bool) or (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        return value
    raise ValueError('must be true, false, or a list such as ["ConfigMap shop/settings"]')


class AdoptingSpec(Spec):
    adopt: Annotated[bool | list[str], PlainValidator(_validate_adopt, bool | list[str])] = False
    """Adopt existing objects: all of them, or only those listed, such as `Namespace shop`."""

    @property
    def adoption(self) -> bool | frozenset[str]:
        return self.adopt if isinstance(self.adopt, bool) else frozenset(self.adopt)


class ApplySpec(AdoptingSpec):
    replace: list[str] = []
    """Objects that may be replaced even though they contain data."""
    wait: bool = True
    """Wait until the objects are ready."""
    expect_ready: list[str] = []
    """Kinds that are ready only once their `Ready` condition is true."""
    health_checks: list[HealthCheckSpec] = []
    """Rules in CEL for when objects are ready. An object gets the first that selects it."""
    ignore_differences: list[IgnoreSpec] = []
    """Fields that others manage. They are sent on create, and never changed afterwards."""
    timeout: Seconds = 300
    """The timeout of each wait, in seconds."""

    def build_apply_options(self, config_path: str, namespace: str) -> ApplyOptions:
        """Return the options of the entry at `config_path`, with `namespace` as the default namespace."""
        replace, expect_ready = frozenset(self.replace), frozenset(self.expect_ready)
        return ApplyOptions(
            config_path,
            namespace,
            self.adoption,
            replace,
            self.wait,
            expect_ready,
            self.timeout,
            ignore_rules=tuple(spec.build_rule() for spec in self.ignore_differences),
            health_checks=tuple(spec.build_rule() for spec in self.health_checks),
        )
