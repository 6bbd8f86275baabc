import asyncio
import io
import tarfile
from pathlib import Path

import pytest

from tenantry import filesystem
from tenantry.errors import TenantryError
from tenantry.helm import chart
from tenantry.helm.command import run_helm
from tenantry.kube.manifests.documents import list_manifest_files, parse_manifest

JSON_PREFIX = '{"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}, "spec": '


def build_archive(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("manifest", "expected_message"),
    [
        *((JSON_PREFIX + "[" * depth + "]" * depth + "}", "nest") for depth in (300, 100_000)),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [[[*a{n}]]]\n" for n in range(99)),
            "nested more than 200",
        ),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(99)),
            "aliases expand",
        ),
    ],
    ids=["json", "deep json", "aliases", "many aliases"],
)
def test_nesting_and_aliases_are_limited(manifest, expected_message):
    with pytest.raises(TenantryError, match=expected_message):
        parse_manifest(manifest.encode(), "a.yaml")


def test_an_unbounded_file_is_rejected(monkeypatch):
    monkeypatch.setattr(filesystem, "MAX_FILE_BYTES", 1 << 20)
    with pytest.raises(OSError, match="larger than 1 MiB"):
        filesystem.read_limited(Path("/dev/zero"))


def test_a_directory_with_a_symlink_cycle_is_read_once(tmp_path):
    (tmp_path / "a.yaml").touch()
    for name in "bc":
        (tmp_path / name).symlink_to(".")
    assert list_manifest_files(tmp_path, recursive=True) == [tmp_path / "a.yaml"]


@pytest.mark.parametrize(
    "files",
    [
        {"c/big": bytes(2 << 20)},
        {f"c/{n}": b"" for n in range(3000)},
        {"c/charts/a.tgz": build_archive({"a/big": bytes(2 << 20)})},
    ],
    ids=["one file", "many files", "a subchart"],
)
def test_the_unpacked_size_of_an_archive_is_limited(files, monkeypatch):
    monkeypatch.setattr(chart, "MAX_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(TenantryError, match="unpacks to more than 1 MiB"):
        assert chart.Chart(build_archive(files)).files


def test_an_archive_cannot_write_outside_its_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(directory)
    chart_metadata = b"{apiVersion: v2, name: c, version: 1.0.0}"
    (directory / "c.tgz").write_bytes(
        build_archive({"c/Chart.yaml": chart_metadata, "c/../../out": b"x", f"{tmp_path}/out": b"x"})
    )
    assert asyncio.run(chart.load_chart(directory / "c.tgz", None)).title == "c 1.0.0"
    with pytest.raises(TenantryError, match="unable to load"):
        asyncio.run(run_helm("template", "c.tgz"))
    assert list(tmp_path.rglob("out")) == []
