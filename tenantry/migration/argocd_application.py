"""Translates one source of an Argo CD Application."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from os.path import normpath
from pathlib import Path

from tenantry.errors import TenantryError
from tenantry.filesystem import read_limited
from tenantry.helm.chart_loader import ChartSource
from tenantry.helm.values import merge_values, parse_set_value
from tenantry.kube.manifests.documents import list_manifest_files
from tenantry.kube.model.objects import Object
from tenantry.migration.charts import ChartResolver
from tenantry.migration.checkouts import Checkouts
from tenantry.migration.model import ImportedRelease, ImportedSet, ImportedUnit
from tenantry.migration.overlay import Overlay
from tenantry.migration.rules import add_ignore_rule, parse_parameter, set_value
from tenantry.migration.source_files import SourceFiles, parse_tree
from tenantry.migration.spec_reader import SpecReader
from tenantry.render.kustomization import find_kustomization

IMAGE_PATTERN = re.compile(r"(?:([^=]+)=)?(.+?)(?::([^:/@]+))?(?:@(.+))?")
JQ_SEGMENT_PATTERN = re.compile(r"""\.?\[(\d*)\]\??|\.?\["([^"]+)"\]\??|\."([^"]+)"\??|\.(\w+)\??""")


@dataclass(frozen=True)
class SourceTranslator:
    source: SpecReader
    url_by_ref: Mapping[str, str]  # of the Application's sources that have `ref`
    checkouts: Checkouts
    charts: ChartResolver

    def find_directory(self, application: str) -> Path | None:
        """Return the directory of the source, or None if it is a chart of a repository or a registry.

        The directory's overrides for all Applications, and for the one named `application`, are applied.
        """
        source = self.source
        if source.get("chart", "") or source.get("repoURL", "").startswith("oci://"):
            return None
        directory = self.checkouts.resolve_path(source.get("repoURL", ""), source.get("path", ""))
        for file in filter(
            Path.is_file, (directory / f".argocd-source{suffix}.yaml" for suffix in ("", f"-{application}"))
        ):
            source.content = merge_values(source.content, SourceFiles(self.charts.result).read_tree(file))
        if (revision := source.get("targetRevision", "HEAD")) != "HEAD":
            self.charts.result.add_note(application, f"its checkout must be at revision {revision}")
        return directory

    async def translate_chart(
        self, unit: ImportedRelease, directory: Path | None, synced_version: str
    ) -> None:
        """Complete `unit`, whose chart is `directory` or is remote, and was synced at `synced_version`."""
        source, helm = self.source, self.source.get_child("helm")
        unit.release = helm.get("releaseName", unit.release)
        unit.namespace = helm.get("namespace", unit.namespace)
        with unit.block_on_error():
            if directory:
                await self.charts.set_local_chart(unit, directory)
            else:
                url, name = source.get("repoURL", "").rstrip("/"), source.get("chart", "")
                version = source.get("targetRevision", "")
                version = (
                    synced_version if re.match(r"v?\d+\.", synced_version) else version.removeprefix("HEAD")
                )
                oci_url = url if url.startswith("oci://") else f"oci://{url}/{name}"
                remote = ChartSource(repo=url, name=name, version=version)
                await self.charts.set_remote_chart(
                    unit, remote if url.startswith("http") else ChartSource(oci=oci_url, version=version)
                )
        for name in helm.get_strings("valueFiles"):
            try:
                unit.values = merge_values(
                    unit.values, parse_tree(await self._read_file(unit, directory, name), name)
                )
            except (TenantryError, OSError) as error:
                if not (helm.get("ignoreMissingValueFiles", False) and isinstance(error, FileNotFoundError)):
                    unit.blockers.append(f"the values file {name} cannot be read: {error}")
        inline_text = helm.get("values", "")  # Argo CD ignores it if there is a valuesObject
        inline = helm.get_map("valuesObject") or parse_tree(inline_text.encode(), f"{helm.path}.values")
        unit.values = merge_values(unit.values, inline)
        for parameter in helm.get_children("parameters"):
            if "$ARGOCD_" in (text := parameter.get("value", "")).replace("{", ""):
                unit.blockers.append(f"the parameter {parameter.get('name', '')} has a build variable")
            is_typed = not parameter.get("forceString", False)
            is_list = is_typed and text.startswith("{")
            value = parse_set_value(text) if is_list else parse_parameter(text, is_typed=is_typed)
            set_value(unit, parameter.get("name", ""), value)
        for parameter in helm.get_children("fileParameters"):
            content = await self._read_file(unit, directory, parameter.get("path", ""))
            set_value(unit, parameter.get("name", ""), content.decode(errors="replace"))
        helm.reject_keys("skipCrds")

    def translate_directory(self, unit: ImportedSet, directory: Path) -> None:
        """Make `directory` the source of `unit`, with its Kustomize or directory options."""
        if find_kustomization(directory):
            overlay = _build_overlay(self.source.get_child("kustomize"), directory)
            unit.overlay, unit.path = (
                (overlay, None) if overlay.fields or overlay.components else (None, directory)
            )
            return
        options, unit.files = self.source.get_child("directory"), [directory]
        recursive, include, exclude = (
            options.get("recurse", False),
            options.get("include", ""),
            options.get("exclude", ""),
        )
        if next(directory.glob("**/*.jsonnet" if recursive else "*.jsonnet"), None):
            raise TenantryError("its Jsonnet files cannot be translated")
        all_files = list_manifest_files(directory, recursive=recursive)
        files = [
            file
            for file in all_files
            if _matches_glob(name := str(file.relative_to(directory)), include or "*")
            and not _matches_glob(name, exclude)
            and b"apiVersion" in read_limited(file)  # Argo CD skips a file that is not a manifest
        ]
        if not files:
            raise TenantryError("its directory has no manifests")
        if files != all_files:
            unit.files = files
        elif recursive:
            unit.settings["recursive"] = True

    async def _read_file(self, unit: ImportedRelease, directory: Path | None, name: str) -> bytes:
        """Return the file `name`, which is in the chart or, as `$ref/path`, in another source."""
        alias, _, path = name.partition("/")
        is_in_other_source = alias.startswith("$") and alias[1:] in self.url_by_ref
        if not is_in_other_source and ("://" in name or "$" in name):
            raise TenantryError("it is not a path")
        if is_in_other_source or (directory and not alias):
            url = self.url_by_ref[alias[1:]] if alias else self.source.get("repoURL", "")
            return SourceFiles(self.charts.result).read_plaintext(self.checkouts.resolve_file(url, path))
        if directory:
            return SourceFiles(self.charts.result).read_plaintext(Path(normpath(directory / name)))
        if (content := await self.charts.read_chart_file(unit.chart, name)) is None:
            raise FileNotFoundError("the chart has no such file")
        return content


def translate_ignore_rule(unit: ImportedUnit, rule: SpecReader) -> None:
    """Add `rule`, an item of `ignoreDifferences`, to `unit`."""
    selector = {
        key: value for key in ("kind", "namespace", "name") if (value := rule.get(key, "")) not in ("", "*")
    }
    selector = ({} if (group := rule.get("group", "")) == "*" else {"group": group}) | selector
    pointers = [
        *rule.get_strings("jsonPointers"),
        *map(_convert_jq_path, rule.get_strings("jqPathExpressions")),
    ]
    add_ignore_rule(unit, selector, pointers, rule.get_strings("managedFieldsManagers"))


def _convert_jq_path(expression: str) -> str:
    if not (path := expression.strip()) or JQ_SEGMENT_PATTERN.sub("", path):
        raise TenantryError(
            f"the jq expression {expression} is not a plain path. Write it in ignoreDifferences"
        )
    segments = ("".join(groups) or "*" for groups in JQ_SEGMENT_PATTERN.findall(path))
    return "".join("/" + segment.replace("~", "~0").replace("/", "~1") for segment in segments)


def _build_overlay(options: SpecReader, directory: Path) -> Overlay:
    fields: Object = {key: options.get(key, "") for key in ("namespace", "namePrefix", "nameSuffix")}
    fields |= {
        "commonAnnotations": options.get_map("commonAnnotations"),
        "patches": options.get_list("patches"),
    }
    fields["replicas"] = [
        {"name": item.get("name", ""), "count": int(count)}
        for item in options.get_children("replicas")
        if (count := item.get("count", "")).isdecimal()
    ]
    if labels := options.get_map("commonLabels"):
        has_selectors = not options.get("labelWithoutSelector", False)
        has_templates = options.get("labelIncludeTemplates", False)
        fields["labels"] = [
            {"pairs": labels, "includeSelectors": has_selectors, "includeTemplates": has_templates}
        ]
    matches = filter(None, map(IMAGE_PATTERN.fullmatch, options.get_strings("images")))
    images = (
        {"name": old_name or name, "newName": old_name and name, "newTag": tag, "digest": digest}
        for old_name, name, tag, digest in (match.groups() for match in matches)
    )
    fields["images"] = [{key: value for key, value in image.items() if value} for image in images]
    options.reject_keys("commonAnnotationsEnvsubst")
    return Overlay.wrap_directory(directory, options.get_strings("components"), fields)


def _matches_glob(name: str, pattern: str) -> bool:
    """Return whether `name` matches `pattern`, which can have alternatives in braces."""
    if match := re.fullmatch(r"(.*)\{([^{}]*)\}(.*)", pattern):
        return any(_matches_glob(name, match[1] + part.strip() + match[3]) for part in match[2].split(","))
    return fnmatchcase(name, pattern)
