"""Plain YAML and JSON files, applied to clusters selected by name or by label."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import pulumi
from pydantic import model_validator

from components.fleet import Fleet
from components.object_sets import ObjectSets, ObjectSetSpec


class ManifestSetSpec(ObjectSetSpec):
    @model_validator(mode="after")
    def _require_files_or_objects(self) -> Self:
        if not self.files and not self.objects:
            raise ValueError("needs files or objects. To retire its objects, remove the whole entry")
        return self


@dataclass(frozen=True)
class ManifestsArgs:
    fleet: Fleet
    sets: Mapping[str, ManifestSetSpec]


class Manifests(ObjectSets[ManifestSetSpec]):
    def __init__(self, name: str, args: ManifestsArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("Manifests", name, args.fleet, args.sets, opts)
