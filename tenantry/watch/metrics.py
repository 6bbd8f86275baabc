"""The metrics of `tenantry watch`, and its log events with secrets redacted."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from tenantry.kube.diff.redaction import Redactor
from tenantry.telemetry import HealthReporter, log_event


class WatchMetrics(HealthReporter):
    prefix = "tenantry_watch"

    def __init__(self) -> None:
        super().__init__()
        self.run_counts = Counter(succeeded=0, failed=0, locked=0)
        self.last_run_seconds = 0.0
        self.drift: dict[tuple[str, str], int] = {}  # by cluster and component
        self.redactor = Redactor()  # from the most recently read deployment

    def set_error(self, subject: str, message: str) -> None:
        """Set or clear the error of `subject`, with secrets redacted from `message`."""
        super().set_error(subject, self.redactor.redact_text(message))

    def log_drift(self, cluster: str, component: str, plan: str) -> None:
        """Log `plan` as the drift of `component` on `cluster`, with secrets redacted."""
        log_event(
            "drift", "warning", cluster=cluster, component=component, plan=self.redactor.redact_text(plan)
        )

    def collect(self) -> Iterator[Metric]:
        runs = CounterMetricFamily(f"{self.prefix}_runs", "Pulumi updates, by result.", labels=["result"])
        for result, count in self.run_counts.items():
            runs.add_metric([result], count)
        yield runs
        yield GaugeMetricFamily(
            f"{self.prefix}_last_run_seconds", "Duration of the last Pulumi update.", self.last_run_seconds
        )
        drift = GaugeMetricFamily(
            f"{self.prefix}_drift", "Differences from the deployed state.", labels=["cluster", "component"]
        )
        for label_values, count in self.drift.items():
            drift.add_metric(label_values, count)
        yield drift
        yield from super().collect()
