"""Runs an import in-process, with a fake stack file, and validates its output as the program does."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from components.stack import StackSpec
from tenantry.migration.importer import Importer
from tenantry.migration.stack_config import StackConfig
from tests.support.objects import build_object

FLUX_VERSIONS = {
    "Kustomization": "kustomize.toolkit.fluxcd.io/v1",
    "HelmRelease": "helm.toolkit.fluxcd.io/v2",
    "ArtifactGenerator": "source.extensions.fluxcd.io/v1beta1",
    "Alert": "notification.toolkit.fluxcd.io/v1beta3",
}


@dataclass
class FakeStackConfig(StackConfig):
    secrets: dict = field(default_factory=dict)

    def write_values(self, plaintexts, secrets):
        self.secrets = {".".join(map(str, path)): value for path, value in secrets.items()}


@dataclass
class ImportOutput:
    root: Path
    report: str
    secrets: dict

    @property
    def sections(self):
        return yaml.safe_load((self.root / "imported.yaml").read_text())

    def read_values(self, name):
        return yaml.safe_load((self.root / f"imported/values/{name}.yaml").read_text())

    def read_all_text(self):
        files = [self.root / "imported.yaml", *self.root.glob("imported/**/*.yaml")]
        return "\n".join([self.report, *(file.read_text() for file in files)])


def run_import(root, read_units, **sections):
    """Await `read_units` of an importer for the project `root`, whose stack has `sections`."""
    stack = FakeStackConfig(None, root, documents=[sections])
    importer = Importer(root / "imported.yaml", stack)

    async def run_reader():
        await read_units(importer)

    asyncio.run(run_reader())
    output = ImportOutput(root, importer.write_output(), stack.secrets)
    active = {
        section: {key: entry for key, entry in entries.items() if not entry.get("suspend")}
        for section, entries in output.sections.items()
    }
    StackSpec.model_validate({"clusters": {}} | active)
    return output


def write_files(root, objects_by_name):
    """Write files to `root`. Each value of `objects_by_name` is a string or a list of documents."""
    for name, content in objects_by_name.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content if isinstance(content, str) else yaml.safe_dump_all(content))


def build_flux_object(kind, name, namespace="flux-system", **spec):
    return build_object(
        FLUX_VERSIONS.get(kind, "source.toolkit.fluxcd.io/v1"), kind, name, namespace, spec=spec
    )


def build_flux_kustomization(name, path, **spec):
    source = {"kind": "GitRepository", "name": "flux-system"}
    return build_flux_object(
        "Kustomization", name, **{"path": path, "prune": True, "sourceRef": source} | spec
    )


def build_flux_release(name, namespace="flux-system", version="1.2.3", **spec):
    source = {"kind": "HelmRepository", "name": "charts", "namespace": "flux-system"}
    chart = {"spec": {"chart": "web", "version": version, "sourceRef": source}}
    return build_flux_object("HelmRelease", name, namespace, **{"chart": chart} | spec)


def build_application(name, source, metadata=None, **spec):
    destination = {"server": "https://kubernetes.default.svc", "namespace": "shop"}
    source = {"repoURL": "https://git.example.com/platform.git"} | source
    spec = {"destination": destination, "source": source} | spec
    return build_object("argoproj.io/v1alpha1", "Application", name, "argocd", metadata, spec=spec)
