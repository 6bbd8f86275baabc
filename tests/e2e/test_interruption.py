"""After one Ctrl-C (SIGINT), no further write starts."""

import asyncio
import os
import signal

from tests.support.charts import write_chart
from tests.support.objects import build_config_map, build_deployment, wait_until


def interrupt_at_request(project, proxy, arguments, method, path_suffix):
    """Send Pulumi SIGINT during its `method` request to `path_suffix`, and return the writes that follow."""
    delayed_requests = []

    async def delay_request(request, forward):
        if request.method == method and request.path.endswith(path_suffix) and "dryRun" not in request.query:
            delayed_requests.append(request)
            await asyncio.sleep(2)
        return await forward()

    proxy.intercept = delay_request
    # A terminal's foreground job does not inherit an ignored SIGINT, as a background job does.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = project.start(*arguments, "--yes", "--skip-preview", use_fork_server=False)
    signal.signal(signal.SIGINT, previous_handler)
    wait_until(lambda: delayed_requests)
    proxy.requests.clear()
    os.killpg(process.pid, signal.SIGINT)
    output, _ = process.communicate(timeout=60)
    proxy.intercept = None
    assert process.returncode and "Run the same command to resume" in output and "Traceback" not in output, (
        output
    )
    return proxy.list_writes()


def test_ctrl_c_stops_stages_batches_and_deletes_and_the_next_run_resumes(project, proxy, hub, ns):
    write_chart(project.directory / "chart")
    app = {"chart": {"path": "chart"}, "targets": ["hub:a", "hub:b"], "rollingUpdate": {"batchSize": 1}}
    project.configure_stack(apps={ns: app})

    assert interrupt_at_request(project, proxy, ["up"], "PATCH", f"{ns}-a/configmaps/web") == []
    assert not hub.get("deployment", "web", f"{ns}-a") and not hub.get("namespace", f"{ns}-b")

    project.up()
    assert hub.get("deployment", "web", f"{ns}-a") and hub.get("deployment", "web", f"{ns}-b")

    project.declare_objects(build_config_map("first", ns), build_deployment("web", ns))
    project.up()
    assert interrupt_at_request(project, proxy, ["destroy"], "DELETE", "deployments/web") == []
    assert hub.get("configmap", "first", ns)
    project.destroy()
    assert not hub.get("configmap", "first", ns)
