"""Contracts of the two adapters to Pulumi's internals, on the real CLI and SDK, with no cluster."""

import json
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.support.config_drivers import PulumiProject
from tests.support.objects import wait_until

STORE_OUTPUTS_PROGRAM = """
import os
import pulumi
from components import pulumi_internals

async def store_and_exit():
    await pulumi_internals.store_outputs(pulumi.ComponentResource("test:index:Thing", "thing"), {"a": "b"})
    os._exit(1)

pulumi.Output.from_input(store_and_exit())
"""
READ_STATE_PROGRAM = """
import json
from pathlib import Path
import pulumi
from components import pulumi_internals

result = {"config": pulumi_internals.get_raw_config(), "sync": pulumi_internals.read_stack_resources()}

async def write_result():
    await pulumi_internals.register_builtin_provider(pulumi.ComponentResource("test:index:Thing", "other"))
    result["async"] = await pulumi_internals.read_stack_resources_async()
    Path("result.json").write_text(json.dumps(result))

pulumi.Output.from_input(write_result())
"""
REPORT_ERROR_PROGRAM = """
from pathlib import Path
import pulumi
from components import pulumi_internals

get_exception = pulumi_internals.create_exception_getter()
assert get_exception() is None
thing = pulumi.ComponentResource("test:index:Thing", "thing")
thing.urn.apply(lambda _: Path("exception").write_text(repr(get_exception())))
pulumi_internals.exit_after_reported_error()
"""
PROVIDERS_SOURCE = """
import os, threading
from pathlib import Path
from pulumi.dynamic import CreateResult, DiffResult, Resource, ResourceProvider
from providers.runtime.host import HostRequest, get_provider_host, raise_without_traceback

CONCURRENT_CREATE_COUNT = 6
barrier = threading.Barrier(CONCURRENT_CREATE_COUNT, timeout=60)

class Thing(Resource):
    pass

class Base(ResourceProvider):
    def configure(self, _request):
        self.host = get_provider_host()

class Concurrent(Base):
    def create(self, props):
        barrier.wait()
        self.host.log_info(HostRequest().urn, f"created {HostRequest().urn}", ephemeral=False)
        return CreateResult("id", props)

    def diff(self, _id, _olds, _news):
        return DiffResult(changes=False)

    def delete(self, _id, props):
        inputs = HostRequest().decode_stored_inputs()
        raise_without_traceback(f"output {props['value']}, input {inputs['value']}")

class Marking(Base):
    def create(self, props):
        Path("created").touch()
        return CreateResult("id", props)

class Blocking(Base):
    def create(self, props):
        Path("pid.tmp").write_text(str(os.getpid()))
        Path("pid.tmp").rename("pid")
        self.host.cancellation.result(timeout=300)
        Path("cancelled").touch()
        return CreateResult("id", props)
"""
CONCURRENT_RESOURCES_PROGRAM = """
from fake_providers import CONCURRENT_CREATE_COUNT, Concurrent, Thing

for index in range(CONCURRENT_CREATE_COUNT):
    Thing(Concurrent(), f"r{index}", {"value": "VALUE"})
"""
BLOCKING_RESOURCE_PROGRAM = "from fake_providers import Blocking, Thing; Thing(Blocking(), 'r', {})"
FLUSH_REGISTRATIONS_PROGRAM = """
import time
from pathlib import Path
import pulumi
from components import pulumi_internals
from fake_providers import Marking, Thing

parent = pulumi.ComponentResource("test:index:Thing", "parent")
Thing(Marking(), "child", {}, pulumi.ResourceOptions(parent=parent))
pulumi_internals.flush_child_registrations(parent)
deadline = time.monotonic() + 30
while not Path("created").exists() and time.monotonic() < deadline:
    time.sleep(0.05)  # blocks the event loop, as reading files does
Path("result.json").write_text("true" if Path("created").exists() else "false")
"""
UP_ARGUMENTS = ("up", "--yes", "--skip-preview", "--parallel=16")


@pytest.fixture
def project(tmp_path, binary_overrides):
    project = PulumiProject(tmp_path)
    project.environment["PULUMI_EXPERIMENTAL"] = "true"  # for --save-plan
    project.run("stack", "init", "test")
    (tmp_path / "fake_providers.py").write_text(PROVIDERS_SOURCE)
    return project


def run_program(project, program, *arguments, fails=False):
    (project.directory / "__main__.py").write_text(program)
    return project.run(*arguments, fails=fails)


def test_stored_outputs_are_durable_and_the_program_can_read_them(project):
    run_program(project, STORE_OUTPUTS_PROGRAM, *UP_ARGUMENTS, fails=True)

    run_program(project, READ_STATE_PROGRAM, "preview", "--config=other:key=value", "--save-plan=plan.json")

    result = json.loads((project.directory / "result.json").read_text())
    assert result["config"]["other:key"] == "value"
    urn = "urn:pulumi:test::platform::test:index:Thing::thing"
    assert result["sync"][urn] == result["async"][urn] == {"type": "test:index:Thing", "outputs": {"a": "b"}}
    planned_urns = json.loads((project.directory / "plan.json").read_text())["resourcePlans"]
    assert "urn:pulumi:test::platform::pulumi:providers:pulumi::default" in planned_urns


def test_a_deferred_exception_is_visible_and_a_reported_error_prints_nothing(project):
    output = run_program(project, REPORT_ERROR_PROGRAM, "preview", fails=True)

    assert (project.directory / "exception").read_text() == "SystemExit(32)"
    assert "error" not in output and "Traceback" not in output


def test_a_flushed_child_is_created_while_the_top_level_code_runs(project):
    run_program(project, FLUSH_REGISTRATIONS_PROGRAM, *UP_ARGUMENTS)

    assert json.loads((project.directory / "result.json").read_text()) is True


def test_requests_are_concurrent_and_have_the_urn_and_the_stored_inputs(project):
    output = run_program(project, CONCURRENT_RESOURCES_PROGRAM.replace("VALUE", "old"), *UP_ARGUMENTS)
    assert "created urn:pulumi:test::platform::pulumi-python:dynamic:Resource::r5" in output

    run_program(
        project, CONCURRENT_RESOURCES_PROGRAM.replace("VALUE", "new"), *UP_ARGUMENTS, "--expect-no-changes"
    )

    output = project.run("destroy", "--yes", "--skip-preview", fails=True)
    assert "tenantry: output old, input new" in output
    assert "Traceback" not in output


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_the_host_is_cancelled_on_interrupt_and_exits_with_the_engine(project, signal_number):
    (project.directory / "__main__.py").write_text(BLOCKING_RESOURCE_PROGRAM)
    command = [project.binary, "--non-interactive", *UP_ARGUMENTS]
    engine = subprocess.Popen(command, cwd=project.directory, env=project.environment)
    descendants = []
    try:
        wait_until((project.directory / "pid").exists)
        host = psutil.Process(int((project.directory / "pid").read_text()))
        descendants = psutil.Process(engine.pid).children(recursive=True)

        engine.send_signal(signal_number)

        wait_until(lambda: has_exited(host))
        assert (project.directory / "cancelled").exists() == (signal_number == signal.SIGINT)
    finally:
        engine.kill()
        engine.wait()
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
