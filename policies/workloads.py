"""Policy rules for container images, and for resource requests and limits."""

from collections.abc import Iterator

from policies.pods import find_pod_templates, may_have_pods
from policies.rule import STRING_LIST_SCHEMA, Context, Finding, Rule
from tenantry.kube.model.objects import Object, get_nested


def _list_images(obj: Object) -> Iterator[tuple[str, str]]:
    for pod in find_pod_templates(obj):
        yield from (
            (f"{field_path}.image", container["image"])
            for field_path, container in pod.containers
            if isinstance(container.get("image"), str)
        )
        for field_path, volume in pod.iterate_entries("volumes"):
            if isinstance(reference := get_nested(volume, "image", "reference"), str):
                yield f"{field_path}.image.reference", reference


def _check_images_pinned(obj: Object, context: Context) -> Iterator[Finding]:
    for field_path, image in _list_images(obj):
        if "@" in image:
            continue
        if context.settings["requireDigest"]:
            yield Finding(field_path, "has no digest", "Add @sha256:…")
        elif image.rpartition("/")[2].partition(":")[2] in ("", "latest"):
            yield Finding(field_path, "has no tag, or the tag latest", "Specify a version or a digest")


def _resolve_repository(image: str) -> str:
    """Return the fully qualified repository of `image`, as a container runtime resolves it."""
    parent_path, separator, last_segment = image.partition("@")[0].rpartition("/")
    name, first_segment = (
        parent_path + separator + last_segment.partition(":")[0],
        parent_path.partition("/")[0],
    )
    if "." in first_segment or ":" in first_segment or first_segment == "localhost":
        return name
    return f"docker.io/{name}" if parent_path else f"docker.io/library/{name}"


def _check_registries(obj: Object, context: Context) -> Iterator[Finding]:
    registries = context.settings["registries"]
    for field_path, image in _list_images(obj) if registries else ():
        if not f"{_resolve_repository(image)}/".startswith(
            tuple(f"{prefix.rstrip('/')}/" for prefix in registries)
        ):
            yield Finding(
                field_path, "is not from an allowed registry", f"Use one of: {', '.join(registries)}"
            )


def _check_resources(obj: Object, context: Context) -> Iterator[Finding]:
    for pod in find_pod_templates(obj):
        for field_path, container in (
            *pod.iterate_entries("containers"),
            *pod.iterate_entries("initContainers"),
        ):
            for section in ("requests", "limits"):
                for name in context.settings[section]:
                    # An unset request defaults to the limit.
                    quantities = (
                        get_nested(parent, "resources", source_section, name)
                        for parent in (container, pod.get_spec_field())
                        for source_section in (section, "limits")
                    )
                    if all(value is None for value in quantities):
                        yield Finding(
                            f"{field_path}.resources.{section}.{name}", "is not set", "Set it", True
                        )


RULES = [
    Rule(
        "images-pinned",
        "Images have a version or a digest.",
        "advisory",
        _check_images_pinned,
        may_have_pods,
        {"requireDigest": {"type": "boolean", "default": False}},
    ),
    Rule(
        "allowed-registries",
        "Images come from the listed registries, or paths in them. An empty list allows all.",
        "advisory",
        _check_registries,
        may_have_pods,
        {"registries": STRING_LIST_SCHEMA | {"default": []}},
    ),
    Rule(
        "requests-and-limits",
        "Containers set resource requests and limits.",
        "advisory",
        _check_resources,
        may_have_pods,
        {
            "requests": STRING_LIST_SCHEMA | {"default": ["cpu", "memory"]},
            "limits": STRING_LIST_SCHEMA | {"default": ["memory"]},
        },
    ),
]
