"""Rejects Pulumi's `--target` and `--exclude` for Tenantry's resources, none of which stands for one unit."""

import re
from collections.abc import Iterable

from tenantry.errors import TenantryError
from tenantry.graph.selection import SELECTION_HINT
from tenantry.pulumi_command import TARGET_OPTIONS, get_option_values
from tenantry.state.parser import DYNAMIC_TYPE_PREFIX

EXCLUDE_OPTION = "--exclude"
# It guards the resources of pulumi-kubernetes, for which the options are exact.
IDENTITY_CHECK_TYPE = f"{DYNAMIC_TYPE_PREFIX}IdentityCheck"


def has_resource_filter() -> bool:
    """Return whether the command line limits the run to some resources."""
    return bool(get_option_values(*TARGET_OPTIONS, EXCLUDE_OPTION))


def reject_resource_filter(urns: Iterable[str]) -> None:
    """Raise TenantryError if the command line's filter matches one of Tenantry's resources among `urns`."""
    own_urns = [urn for urn in urns if _is_own_resource(urn)]
    for option in (*TARGET_OPTIONS, EXCLUDE_OPTION):
        for pattern in get_option_values(option):
            if _is_own_resource(pattern) or any(map(_compile_glob(pattern).fullmatch, own_urns)):
                raise TenantryError(
                    f"{option} {pattern} names a resource of Tenantry, which applies all units together, so "
                    f"nothing is changed. {SELECTION_HINT}"
                )


def _is_own_resource(urn: str) -> bool:
    parts = urn.split("::", 3)
    resource_type = parts[2].rpartition("$")[2] if len(parts) > 3 else ""
    return (
        resource_type.startswith(("tenantry:", DYNAMIC_TYPE_PREFIX)) and resource_type != IDENTITY_CHECK_TYPE
    )


def _compile_glob(pattern: str) -> re.Pattern[str]:
    """Compile a URN `pattern` as Pulumi does: `**` matches any text, and `*` any text without a colon."""
    return re.compile(re.escape(pattern).replace(r"\*\*", ".*").replace(r"\*", "[^:]*"))
