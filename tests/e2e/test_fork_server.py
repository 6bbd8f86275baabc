"""A process from a fork server must be indistinguishable, to these tests, from a new interpreter."""

import json
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.forking_virtualenv import SERVER_INDEX_VARIABLE, VIRTUALENV_VARIABLE
from tests.support.objects import has_exited, wait_until

REPORT_SCRIPT = """
import json, os, sys
import psutil
report = {
    "is_preloaded": "components.fleet" in sys.modules,
    "has_earlier_state": hasattr(psutil, "earlier_state"),
    "hash": hash("string"),
    "ancestors": [process.pid for process in psutil.Process().parents()],
    "context": [sys.argv, sys.path, os.getcwd(), os.environ["VALUE"], sys.stdin.read()],
}
psutil.earlier_state = True
print(json.dumps(report))
sys.exit(7)
"""
WAIT_SCRIPT = "import os, signal; print(os.getpid(), flush=True); signal.pause()"


@pytest.fixture
def start_script(env, tmp_path):
    if VIRTUALENV_VARIABLE not in env:
        pytest.skip("--no-fork-server is set")

    def start_process(source_code, server_index="0", **variables):
        (script := tmp_path / "pulumi-language-python-exec").write_text(source_code)
        return subprocess.Popen(
            [Path(env[VIRTUALENV_VARIABLE], "bin/python"), script, "two words"],
            cwd=tmp_path,
            env=env | {SERVER_INDEX_VARIABLE: server_index, "VALUE": "set"} | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    return start_process


def collect_report(start_script, *arguments, **variables):
    process = start_script(REPORT_SCRIPT, *arguments, **variables)
    output, _ = process.communicate("input", timeout=60)
    assert process.returncode == 7
    return json.loads(output)


def test_a_fork_has_the_context_of_a_new_interpreter_and_no_earlier_state(start_script):
    unforked_report, first_report, second_report, other_server_report = (
        collect_report(start_script, index) for index in ("", "0", "0", "1")
    )
    assert [report["is_preloaded"] for report in (unforked_report, first_report, other_server_report)] == [
        False,
        True,
        True,
    ]
    assert first_report["context"] == unforked_report["context"]
    assert first_report["ancestors"][1:] == unforked_report["ancestors"]
    assert not second_report["has_earlier_state"]
    assert first_report["hash"] != other_server_report["hash"]


def test_a_project_that_could_import_other_code_gets_a_new_interpreter(start_script, tmp_path):
    assert not collect_report(start_script, PYTHONPATH=str(tmp_path))["is_preloaded"]
    (tmp_path / "components").mkdir()
    assert not collect_report(start_script)["is_preloaded"]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_the_client_terminates_the_fork(start_script, signal_number):
    with start_script(WAIT_SCRIPT) as client:
        worker = psutil.Process(int(client.stdout.readline()))
        assert worker.pid != client.pid
        client.send_signal(signal_number)
        wait_until(lambda: has_exited(worker))
