"""The names, types, labels and values of the metrics of `tenantry watch` and the gateway."""

import subprocess
import sys

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from tenantry.edge.gateway import Gateway
from tenantry.edge.limits import NodeLimits
from tenantry.watch.metrics import WatchMetrics


def scrape_samples(server):
    families = text_string_to_metric_families(generate_latest(server.registry).decode())
    return [
        (sample.name, family.type, sample.labels, sample.value)
        for family in families
        for sample in family.samples
    ]


def test_watch_metrics():
    metrics, other_instance = WatchMetrics(), WatchMetrics()
    other_instance.run_counts["locked"] += 1
    metrics.run_counts["failed"] += 2
    metrics.last_run_seconds = 1.25
    metrics.drift["eu", 'app "web"'] = 3
    metrics.clear_error("start")
    assert scrape_samples(metrics) == [
        ("tenantry_watch_runs_total", "counter", {"result": "succeeded"}, 0),
        ("tenantry_watch_runs_total", "counter", {"result": "failed"}, 2),
        ("tenantry_watch_runs_total", "counter", {"result": "locked"}, 0),
        ("tenantry_watch_last_run_seconds", "gauge", {}, 1.25),
        ("tenantry_watch_drift", "gauge", {"cluster": "eu", "component": 'app "web"'}, 3),
        ("tenantry_watch_healthy", "gauge", {}, 1),
    ]


def test_gateway_metrics_before_it_starts(tmp_path):
    counters = ["requests", "events", "cut_offs", "revocations", "malformed", "unserved"]
    gauges = ["listeners", "upstream_watches", "sockets", "healthy"]
    assert scrape_samples(Gateway(tmp_path, NodeLimits(max_listeners=1, max_rate=1))) == [
        *((f"tenantry_edge_{name}_total", "counter", {}, 0) for name in counters),
        *((f"tenantry_edge_{name}", "gauge", {}, 0) for name in gauges),
    ]


def test_the_program_and_the_other_commands_do_not_import_the_metrics_library():
    modules = "components.stack, components.edge.component, tenantry.cli.main, tenantry.health.status"
    script = f"import sys, {modules}; print('prometheus_client' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
