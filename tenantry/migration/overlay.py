"""A generated kustomization, for the Kustomize options that Flux and Argo CD keep outside the directory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os.path import relpath
from pathlib import Path

from tenantry.errors import TenantryError
from tenantry.filesystem import read_limited
from tenantry.kube.manifests.documents import list_manifest_files, parse_values
from tenantry.kube.manifests.yaml_writer import format_yaml
from tenantry.kube.model.objects import Object, get_nested
from tenantry.render.kustomization import KUSTOMIZATION_FILE_NAMES, find_kustomization

KUSTOMIZATION_FILE = KUSTOMIZATION_FILE_NAMES[0]


@dataclass(frozen=True)
class Overlay:
    resources: Sequence[Path]
    components: Sequence[Path]
    fields: Object

    @classmethod
    def wrap_directory(cls, directory: Path, components: Sequence[str], fields: Object) -> "Overlay":
        """Return the overlay that has the effect of adding `components` and `fields` to `directory`."""
        file = find_kustomization(directory)
        base = (
            next((value for _, value in parse_values(read_limited(file), str(file))), None) if file else None
        )
        for key in ("namePrefix", "nameSuffix"):
            if fields.get(key) and get_nested(base, key):
                raise TenantryError(f"{key} replaces that of {file}, which an overlay cannot do")
        # An image replaces the directory's entry with the same name, which has already renamed it here.
        new_names = {image.get("name"): image.get("newName") for image in get_nested(base, "images") or ()}
        images = [
            {"newName": image["name"]} | image | {"name": new_name}
            if (new_name := new_names.get(image.get("name")))
            else image
            for image in fields.get("images", ())
        ]
        return cls(
            list(list_resources(directory)),
            [directory / name for name in components],
            {key: value for key, value in (fields | {"images": images}).items() if value},
        )

    def format_file(self, directory: Path) -> str:
        """Return the content of its kustomization file, if that is in `directory`."""
        paths_by_key = {"resources": self.resources, "components": self.components}
        lists = {
            key: [relpath(path, directory) for path in paths] for key, paths in paths_by_key.items() if paths
        }
        return format_yaml(
            {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", **lists, **self.fields}
        )


def list_resources(directory: Path) -> Iterator[Path]:
    """Yield `directory` if it has a kustomization, or else the resources of the one that Flux generates."""
    if find_kustomization(directory):
        yield directory
        return
    yield from (file for file in list_manifest_files(directory, recursive=False) if file.suffix != ".json")
    for entry in sorted(directory.iterdir()):
        if entry.is_dir() and not entry.is_symlink() and not entry.name.startswith("."):
            yield from list_resources(entry)
