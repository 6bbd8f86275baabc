"""Loads a chart from any source as one archive, identified by a digest of its content."""

import gzip
import io
import os
import re
import tarfile
import tempfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import orjson
import yaml

from tenantry.errors import TenantryError
from tenantry.filesystem import get_cache_directory, read_limited, write_private
from tenantry.helm.command import run_helm
from tenantry.helm.values import AnswerLayer, set_at_path, walk_leaves
from tenantry.kube.manifests.documents import Document, parse_manifest, parse_values
from tenantry.render.variables import REFERENCE_PREFIX, find_variable_names

VALUES_FILE = "values.yaml"
CRD_FILE_PATTERN = re.compile(r"(charts/[^/]+/)*crds/.*\.(?i:ya?ml|json)")
MAX_UNPACKED_BYTES = 100 << 20  # the same limit as Helm's


@dataclass(frozen=True)
class Chart:
    archive: bytes = field(repr=False)
    _crds_by_path: dict[str, list[Document]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @cached_property
    def files(self) -> dict[str, bytes]:
        """File contents by path in the chart, including those of packed subcharts. Extracted in memory."""
        try:
            files = _extract_archive(self.archive, MAX_UNPACKED_BYTES)
        except (tarfile.TarError, OSError, EOFError, zlib.error):
            raise TenantryError("it is not a valid .tgz archive") from None
        if "Chart.yaml" not in files:
            raise TenantryError("it has no Chart.yaml")
        return files

    @cached_property
    def digest(self) -> str:
        """A digest of the files. Archives contain timestamps, so two archives of one chart differ."""
        hashes = {path: sha256(content).hexdigest() for path, content in self.files.items()}
        return sha256(orjson.dumps(hashes, option=orjson.OPT_SORT_KEYS)).hexdigest()

    @cached_property
    def title(self) -> str:
        metadata = yaml.load(self.files["Chart.yaml"], yaml.BaseLoader)
        return f"{metadata['name']} {metadata['version']}"

    @cached_property
    def crd_paths(self) -> list[str]:
        """The files in all crds/ directories, including those of disabled subcharts."""
        return list(filter(CRD_FILE_PATTERN.fullmatch, self.files))

    @cached_property
    def all_crds(self) -> list[Document]:
        """The objects in all of `crd_paths`."""
        documents = []
        for path in self.crd_paths:
            with suppress(TenantryError):  # a render that includes the file reports the error
                documents += self.select_crds([path])
        return documents

    def select_crds(self, paths: Iterable[str]) -> list[Document]:
        """Return the objects in `paths`, which are among `crd_paths`. Raise TenantryError if one is invalid.

        Renders from before 0.6.0 have the names of objects instead of paths.
        """
        documents: list[Document] = []
        for path in paths:
            if "/" not in path:
                documents += (crd for crd in self.all_crds if crd.body["metadata"]["name"] == path)
                continue
            if path not in self._crds_by_path:
                self._crds_by_path[path] = parse_manifest(self.files[path], path)
            documents += self._crds_by_path[path]
        return documents

    @cached_property
    def has_templates(self) -> bool:
        return any("templates/" in path and content.strip() for path, content in self.files.items())

    @cached_property
    def template_source(self) -> bytes:
        """The concatenated templates and values files: all the content that can affect a render."""
        return b"\n".join(
            content for path, content in self.files.items() if re.search("templates/|values", path)
        )

    @cached_property
    def variable_names(self) -> frozenset[str]:
        """The cluster variables that the chart's files refer to, other than its values.yaml."""
        texts = (content.decode("latin-1") for path, content in self.files.items() if path != VALUES_FILE)
        return frozenset(name for text in texts for name in find_variable_names(text))

    @cached_property
    def variable_defaults(self) -> AnswerLayer:
        """The values of the chart's values.yaml that have variables, which expand like answers."""
        content, tree = self.files.get(VALUES_FILE, b""), dict[str, Any]()
        for _, values in parse_values(content, VALUES_FILE) if REFERENCE_PREFIX.encode() in content else ():
            for path, value in walk_leaves(values or {}):
                if find_variable_names(value):
                    tree = set_at_path(tree, path, value)
        return AnswerLayer(tree, {})

    def checks_api_group(self, group: str) -> bool:
        """Return whether a render can depend on the cluster serving `group`, through `.Capabilities`."""
        return b"Capabilities" in self.template_source and group.encode() in self.template_source


async def load_chart(path: Path, expected_sha256: str | None) -> Chart:
    """Load the chart directory or archive at `path`. An archive must match `expected_sha256`, if set."""
    if not path.is_dir():
        return _verify_archive(read_limited(path), expected_sha256)
    if expected_sha256:
        raise TenantryError("sha256 applies only to an archive, and this chart is a directory")
    return Chart(await _run_archive_command("package", str(path.resolve())))


async def pull_chart(arguments: Sequence[str], expected_sha256: str | None, alias_url: str = "") -> Chart:
    """Return the chart that `helm pull` downloads with `arguments`. It must match `expected_sha256`, if set.

    A pinned version is downloaded once, then cached. Helm's own registry logins apply. If `arguments` name
    a repository by an alias, `alias_url` is its URL.
    """
    cache_key = [*arguments, expected_sha256, *filter(None, [alias_url])]
    cache_path = get_cache_directory() / "charts" / f"{sha256(orjson.dumps(cache_key)).hexdigest()}.tgz"
    with suppress(OSError, TenantryError):  # the cached archive is missing or corrupt
        if (chart := _verify_archive(cache_path.read_bytes(), expected_sha256)).files:
            return chart
    chart = _verify_archive(await _run_archive_command("pull", *arguments), expected_sha256)
    write_private(cache_path, chart.archive)
    return chart


def build_archive(files: Mapping[str, bytes]) -> bytes:
    """Return a chart archive with `files`, by their paths in the chart. Equal files give equal bytes."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for path, content in files.items():
            member = tarfile.TarInfo(f"chart/{path}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return gzip.compress(buffer.getvalue(), mtime=0)


async def _run_archive_command(command: str, *arguments: str) -> bytes:
    """Run the Helm `command` with `arguments`, and return the archive that it writes."""
    with tempfile.TemporaryDirectory() as temp_directory:
        # Helm's own cache could return a stale chart after the registry has changed.
        await run_helm(
            command,
            f"--destination={temp_directory}",
            *arguments,
            env=os.environ | {"HELM_CONTENT_CACHE": f"{temp_directory}/cache"},
        )
        return next(Path(temp_directory).glob("*.tgz")).read_bytes()


def _verify_archive(archive: bytes, expected_sha256: str | None) -> Chart:
    if expected_sha256 and (digest := sha256(archive).hexdigest()) != expected_sha256:
        raise TenantryError(
            f"it has sha256 {digest}, not the pinned {expected_sha256}. "
            "If this is the intended chart, update sha256"
        )
    return Chart(archive)


def _extract_archive(archive: bytes, remaining_bytes: int) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as tar:
        for member in tar:
            if (remaining_bytes := remaining_bytes - member.size - tarfile.BLOCKSIZE) < 0:
                raise TenantryError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB")
            if member.isfile() and (file := tar.extractfile(member)):
                path, content = member.name.partition("/")[2], file.read()
                if re.fullmatch(r"(charts/[^/]+/)*charts/[^/._][^/]*\.tgz", path):
                    subchart_files = _extract_archive(content, remaining_bytes)
                    remaining_bytes -= sum(map(len, subchart_files.values()))
                    files |= {
                        f"{path.removesuffix('.tgz')}/{name}": data for name, data in subchart_files.items()
                    }
                else:
                    files[path] = content
    return files
