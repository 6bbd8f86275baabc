"""The inputs of a render, other than its chart and its cluster."""

from collections.abc import Collection
from dataclasses import dataclass, field

from tenantry.helm.values import Values
from tenantry.render.pipeline import Transform

MAX_RELEASE_NAME_LENGTH = 53


@dataclass(frozen=True)
class RenderRequest:
    release: str
    namespace: str
    values: Values
    transform: Transform = field(default_factory=Transform)
    # The secrets that can be part of a string in `values`.
    secret_variables: Collection[str] = field(default=(), compare=False)
    revision: int = field(default=1, compare=False)  # `.Release.Revision`, if it is rendered as an upgrade

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.release}"
