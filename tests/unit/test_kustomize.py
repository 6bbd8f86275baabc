"""Kustomize builds, remote files, and encrypted files without the `sops` program."""

import hashlib
import subprocess
from pathlib import Path

import pytest
import yaml

from components.framework.snapshot import InputSnapshot
from components.framework.sources import FilesSpec, load_inline_objects, read_files
from components.kustomize import build_directory
from tenantry import toolchain
from tenantry.errors import TenantryError
from tenantry.kube.manifests.documents import parse_values
from tenantry.render import overlay
from tenantry.render.kustomization import find_inputs
from tenantry.render.kustomize import build_from_contents
from tests.support.charts import write_chart
from tests.support.objects import build_config_map, build_deployment, build_object

CIPHERTEXT = "ENC[AES256_GCM,data:YQ==,iv:YQ==,tag:YQ==,type:str]"
FILES = {
    "base/kustomization.yml": {
        "resources": ["web.yaml"],
        "secretGenerator": [{"name": "s", "envs": [".env"]}],
    },
    "base/web.yaml": build_deployment("web", None, container={"envFrom": [{"secretRef": {"name": "s"}}]}),
    "base/.env": "key=value",
    "overlay/kustomization.yaml": {
        "namespace": "shop",
        "resources": ["../base"],
        "transformers": ["transformer.yaml"],
        "configMapGenerator": [{"name": "c", "files": ["renamed=files/a.json"]}],
    },
    "overlay/transformer.yaml": build_object("builtin", "PatchTransformer", "t", path="patch.yaml"),
    "overlay/patch.yaml": build_object("apps/v1", "Deployment", "web", spec={"replicas": 3}),
    "overlay/files/a.json": "",
}


@pytest.fixture(autouse=True)
def enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tenantry.render.build_cache.get_cache_directory", lambda: tmp_path / "cache")


def write_files(content_by_name):
    for name, content in content_by_name.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content if isinstance(content, str) else yaml.safe_dump(content))


def test_a_build_equals_that_of_kubectl_also_from_a_copy_of_its_input_files():
    write_files(FILES | {"overlay/unused.yaml": "a: b"})
    output = subprocess.check_output([toolchain.find_binary("kubectl"), "kustomize", "overlay"])
    expected = [value for _, value in parse_values(output, "")]
    input_files = find_inputs(Path("overlay")).files

    assert [body for body, _ in build_directory(Path("overlay"), InputSnapshot())] == expected
    assert {file.resolve() for file in input_files} == {Path(name).resolve() for name in FILES}
    assert build_from_contents(Path("overlay"), {file: file.read_bytes() for file in input_files}) == output


def test_a_build_is_cached_encrypted_and_only_while_all_its_inputs_are_known_and_unchanged(monkeypatch):
    def count_builds(files):
        write_files(files)
        build_count = len(builds)
        assert overlay.build_overlay(Path("base"), None) == run_build(Path("base"))
        return len(builds) - build_count

    builds, run_build = [], overlay.run_build
    monkeypatch.setattr(
        overlay, "run_build", lambda *args, **options: builds.append(1) or run_build(*args, **options)
    )
    assert [count_builds(FILES), count_builds(FILES), count_builds({"base/.env": "key=other"})] == [1, 0, 1]
    [cache_file] = Path("cache/kustomize").iterdir()
    assert b"Secret" not in cache_file.read_bytes()

    absolute_resource = {"base/kustomization.yml": {"resources": [str(Path("base/web.yaml").absolute())]}}
    assert [count_builds(absolute_resource), count_builds({})] == [1, 1]
    write_files({"base/kustomization.yml": {"patches": [{"path": "http://127.0.0.1/a.yaml"}]}})
    assert not find_inputs(Path("base")).is_complete


def test_a_copy_rejects_two_files_with_one_path():
    with pytest.raises(TenantryError, match="is two files"):
        build_from_contents(Path(), {Path("link/../a.yaml"): b"a", Path("a.yaml"): b"b"})


def test_a_kustomization_can_render_a_chart():
    write_chart("overlay/charts/web")
    write_files(
        {"overlay/kustomization.yaml": {"helmCharts": [{"name": "web", "valuesInline": {"tag": "v7"}}]}}
    )
    assert build_directory(Path("overlay"), InputSnapshot())[0].body["data"] == {"tag": "v7"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"overlay/a.yaml": "a: b"}, "overlay has no kustomization.yaml"),
        ({"overlay/kustomization.yaml": {"resources": []}}, "overlay has no objects"),
        ({"overlay/kustomization.yaml": {"resources": ["."]}}, "cycle detected"),
        ({"overlay/kustomization.yaml": {"resources": ["missing.yaml"]}}, "missing.yaml: no such file"),
        (FILES | {"base/web.yaml": ""}, "^base/web.yaml is empty"),
        (
            {"overlay/kustomization.yaml": {"patches": [{"patch": "stringData: {a: planted}"}]}},
            "content omitted",
        ),
    ],
)
def test_an_invalid_directory_is_an_error_that_quotes_no_content(files, message):
    write_files(files)
    with pytest.raises(TenantryError, match=message) as raised:
        build_directory(Path("overlay"), InputSnapshot())
    assert "planted" not in str(raised.value)


def test_a_remote_file_is_verified_and_cached(file_server):
    directory, url = file_server
    content = yaml.safe_dump(body := build_config_map("a", None)).encode()
    entry = {"url": f"{url}/a.yaml?token=planted", "sha256": hashlib.sha256(content).hexdigest()}

    def read_remote_file():
        return read_files(FilesSpec(files=[entry]).files, "manifests.a", InputSnapshot(), recursive=False)[0]

    (directory / "a.yaml").write_bytes(content + b"# tampered")
    with pytest.raises(TenantryError, match=r"a\.yaml has sha256 \w+, not the pinned"):
        read_remote_file()
    (directory / "a.yaml").write_bytes(content)
    assert read_remote_file() == [(body, f"{url}/a.yaml:1")]
    (directory / "a.yaml").unlink()
    assert read_remote_file() == [(body, f"{url}/a.yaml:1")]


def test_an_encrypted_file_needs_the_sops_program(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    encrypted = build_config_map("a", None, key=CIPHERTEXT) | {"sops": {"mac": CIPHERTEXT}}
    write_files(
        FILES
        | {"base/web.yaml": encrypted, "b.yaml": build_config_map("b", None, a=yaml.safe_dump(encrypted))}
    )
    message = "^base/web.yaml is encrypted with SOPS, and `sops` is not on PATH"

    with pytest.raises(TenantryError, match=message):
        read_files(["base/web.yaml"], "manifests.a", InputSnapshot(), recursive=False)
    with pytest.raises(TenantryError, match=message):
        build_directory(Path("overlay"), InputSnapshot())
    assert read_files(["b.yaml"], "manifests.a", InputSnapshot(), recursive=False)[0]


@pytest.mark.parametrize(
    "body",
    [
        build_config_map("a", None, key=CIPHERTEXT),
        build_object("v1", "Secret", "a", stringData={"a": f"x={CIPHERTEXT}"}),
    ],
)
def test_ciphertext_without_its_metadata_is_rejected(body):
    with pytest.raises(TenantryError, match="SOPS ciphertext"):
        load_inline_objects([body], "manifests.a")
