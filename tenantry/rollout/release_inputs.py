"""The chart and values of a release's render, which the stack's state keeps for the CLI."""

from typing import Any

from msgspec import Struct, field


class ReleaseInputs(Struct, frozen=True, forbid_unknown_fields=True):
    """A stored format."""

    digest: str = field(name="inputs")  # equals that of the render, once it is rolled out
    chart_digest: str = field(name="chart")
    tree: dict[str, Any] = field(name="values")
    integer_assignments: list[str] = field(name="integers")
    revision: int = field(name="revision")

    __repr__ = object.__repr__  # the fields contain secrets
