"""State and stack files under the public passphrase of earlier releases. These tests need no cluster."""

import functools
import gzip
import itertools
import json
import shutil
import subprocess

import pytest

from tenantry import toolchain
from tenantry.errors import TenantryError
from tenantry.sandbox import encryption, migration
from tenantry.sandbox.migration import PUBLIC_DEV_SALT, PUBLIC_PASSPHRASE
from tenantry.sandbox.projects import find_project
from tenantry.sandbox.sandbox import MARKER_FILE, Sandbox
from tests.support.drivers import ROOT

pytestmark = pytest.mark.xdist_group("sandbox-migration")
derive_key = functools.cache(encryption.derive_key)
STORED_STATE = json.loads((ROOT / "tests/stored/ef12eaf.json").read_text())["state"]
PROJECT_FILE = "{name: tenantry, runtime: python, stackConfigDir: stacks}"


def run_pulumi(directory, *arguments, **env):
    """Run pulumi in `directory` with the sandbox environment of an earlier release, overridden by `env`."""
    defaults = {
        "HOME": str(directory),
        "PULUMI_BACKEND_URL": f"file://{directory}/sandbox/state",
        "PULUMI_CONFIG_PASSPHRASE": PUBLIC_PASSPHRASE,
        "PULUMI_SKIP_UPDATE_CHECK": "true",
    }
    command = [toolchain.find_binary("pulumi"), "--non-interactive", *arguments]
    result = subprocess.run(command, cwd=directory, env=defaults | env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def export_resources(directory, **env):
    exported = run_pulumi(directory, "stack", "export", "--show-secrets", "--stack=test", **env)
    return json.loads(exported)["deployment"]["resources"]


def migrate_directory(directory, extra_stacks=()):
    sandbox = Sandbox(directory / "sandbox")
    sandbox.prepare_shell()
    return sandbox.prepare_project(find_project(directory), extra_stacks)


def read_files(directory):
    paths = [*directory.glob("sandbox/state/**/*"), *directory.glob("stacks/*")]
    return {
        path.relative_to(directory): gzip.decompress(content) if path.suffix == ".gz" else content
        for path in paths
        if path.is_file() and (content := path.read_bytes())
    }


def count_public_values(directory):
    content = b"\n".join(read_files(directory).values())
    salts = {PUBLIC_DEV_SALT, *encryption.ENCRYPTION_SALT.findall(content)}
    keys = {derive_key(PUBLIC_PASSPHRASE, salt) for salt in salts}
    values = encryption.CIPHERTEXT.findall(content)
    return sum(encryption.decrypt_value(key, value) is not None for key in keys for value in values)


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory, binary_overrides):
    directory = tmp_path_factory.mktemp("original")
    for name in ("stacks", "sandbox/state", "sandbox/clusters/hub"):
        (directory / name).mkdir(parents=True)
    (directory / "sandbox" / MARKER_FILE).touch()
    (directory / "sandbox/clusters/hub/port").write_text("0")
    (directory / "Pulumi.yaml").write_text(PROJECT_FILE)
    (directory / "state.json").write_text(json.dumps(STORED_STATE))
    test_salt = STORED_STATE["deployment"]["secrets_providers"]["state"]["salt"]
    for stack, salt in (("dev", PUBLIC_DEV_SALT.decode()), ("test", test_salt)):
        (directory / f"stacks/Pulumi.{stack}.yaml").write_text(f"# A comment\nencryptionsalt: {salt}\n")
        run_pulumi(directory, "stack", "init", stack)
        run_pulumi(directory, "config", "set", "--secret", "other:token", f"{stack}-secret")
    run_pulumi(directory, "stack", "import", "--file=state.json")
    # Add the history files of an update: a checkpoint copy (gzipped here) and the config, which has no salt.
    (history := directory / "sandbox/state/.pulumi/history/tenantry/test").mkdir(parents=True)
    (history / "test-1.checkpoint.json.gz").write_bytes(gzip.compress(json.dumps(STORED_STATE).encode()))
    secret = encryption.CIPHERTEXT.findall((directory / "stacks/Pulumi.test.yaml").read_bytes())[-1]
    entry = {"config": {"other:token": {"secure": secret.decode()}}}
    (history / "test-1.history.json").write_text(json.dumps(entry))
    return directory


@pytest.fixture
def directory(original_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(migration, "derive_key", derive_key)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("TENANTRY_SANDBOX_PASSPHRASE", "a private passphrase of this test module")
    return shutil.copytree(original_directory, tmp_path / "copy")


def test_pulumi_reads_the_same_secrets_and_the_public_passphrase_reads_none(directory):
    expected_resources = export_resources(directory)
    assert count_public_values(directory) > 10

    report = migrate_directory(directory)

    assert [path.name for path in report.reencrypted] == ["Pulumi.dev.yaml", "Pulumi.test.yaml"]
    assert count_public_values(directory) == 0
    assert "# A comment\n" in (directory / "stacks/Pulumi.test.yaml").read_text()
    sandbox = Sandbox(directory / "sandbox")
    sandbox.key_server.start()
    try:
        sandbox.key_server.wait_until_ready()
        env = sandbox.get_environment()
        assert export_resources(directory, **env) == expected_resources
        for stack in ("dev", "test"):
            assert (
                run_pulumi(directory, "config", "get", "other:token", "-s", stack, **env)
                == f"{stack}-secret\n"
            )
    finally:
        sandbox.stop()
    assert migrate_directory(directory) == ([], [])


def test_an_interruption_after_each_write_gives_the_same_result(directory, monkeypatch):
    expected_directory = shutil.copytree(directory, directory.with_name("expected"))
    migrate_directory(expected_directory)
    write_durably = migration.write_durably

    def write_once(path, content):
        write_durably(path, content)
        raise KeyboardInterrupt

    monkeypatch.setattr(migration, "write_durably", write_once)
    for interruption_count in itertools.count():
        try:
            migrate_directory(directory)
            break
        except KeyboardInterrupt:
            assert interruption_count < 20

    assert interruption_count >= 5
    assert read_files(directory) == read_files(expected_directory)


def test_a_stack_from_a_shell_with_the_public_passphrase_is_migrated_later(directory):
    migrate_directory(directory)
    run_pulumi(directory, "stack", "init", "late")
    run_pulumi(directory, "stack", "import", "--force", "--file=state.json")
    assert count_public_values(directory) > 10
    migrate_directory(directory)
    assert count_public_values(directory) == 0


def test_a_merged_dev_file_with_secrets_of_the_former_salt_is_migrated(directory):
    path = directory / "stacks/Pulumi.dev.yaml"
    current_lines = (ROOT / "stacks/Pulumi.dev.yaml").read_bytes().splitlines()[1:3]
    path.write_bytes(migration.SALT_LINE.sub(b"\n".join(current_lines), path.read_bytes()))
    assert path in migrate_directory(directory).reencrypted
    assert count_public_values(directory) == 0


def test_the_file_of_a_stack_on_another_backend_changes_only_on_request(directory):
    path = shutil.copy(directory / "stacks/Pulumi.test.yaml", directory / "stacks/Pulumi.prod.yaml")
    original = path.read_bytes()
    assert migrate_directory(directory).still_public == [path]
    assert path.read_bytes() == original
    assert migrate_directory(directory, ["prod"]) == ([path], [])
    assert count_public_values(directory) == 0


def test_a_running_update_blocks_the_migration_and_a_killed_one_does_not(directory):
    (locks := directory / "sandbox/state/.pulumi/locks/organization/tenantry/test").mkdir(
        parents=True, exist_ok=True
    )
    fake_pulumi = shutil.copy(shutil.which("cat"), directory / "pulumi")
    with subprocess.Popen([fake_pulumi], stdin=subprocess.PIPE) as process:
        (locks / "lock.json").write_text(json.dumps({"pid": process.pid}))
        original_files = read_files(directory)
        with pytest.raises(TenantryError, match=f"pid {process.pid}"):
            migrate_directory(directory)
        assert read_files(directory) == original_files
    migrate_directory(directory)
    assert count_public_values(directory) == 0
