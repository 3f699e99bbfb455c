"""Prometheus metrics. No label value comes from client input."""

from collections.abc import Callable, Iterator
from functools import cache
from time import perf_counter

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from claimsift.store.database import StoreError
from claimsift.workspace.reader import EmptyWorkspaceError, WorkspaceReader

_LATENCY_BUCKETS_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self, reader: WorkspaceReader, get_queue_length: Callable[[], int]) -> None:
        self._reader = reader
        registry = self.registry = CollectorRegistry()

        def create_counter(name: str, help_text: str) -> Counter:
            return Counter(f"claimsift_{name}", help_text, registry=registry)

        self.records = create_counter("records", "Records answered, repeats included.")
        self.flagged = create_counter("flagged", "Records answered as flagged.")
        self.commits = create_counter("commits", "Commits that held those records.")
        self.verdicts = create_counter("verdicts", "Verdicts stored.")
        queue_length = Gauge(
            "claimsift_waiting", "Requests waiting for the writer.", registry=registry
        )
        queue_length.set_function(get_queue_length)
        request_seconds = Histogram(
            "claimsift_request_seconds",
            "Time to answer a request.",
            ("route", "status"),
            buckets=_LATENCY_BUCKETS_SECONDS,
            registry=registry,
        )
        self._get_histogram = cache(request_seconds.labels)
        ProcessCollector(registry=registry)
        registry.register(self)

    def instrument_app(self, app: ASGIApp) -> ASGIApp:
        """Wrap `app` to record the time until each response starts, by route and status."""

        async def call_with_timing(scope: Scope, receive: Receive, send: Send) -> None:
            start_time = perf_counter()

            async def send_with_timing(message: Message) -> None:
                if status := message.get("status"):
                    route = getattr(scope.get("route"), "path", "other")
                    self._get_histogram(route, status).observe(perf_counter() - start_time)
                await send(message)

            await app(scope, receive, send_with_timing)

        return call_with_timing

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Yield the gauges that are read from the store. The registry calls this at each scrape."""
        status, is_up = None, True
        try:
            status = self._reader.get_status()
        except EmptyWorkspaceError:
            pass
        except StoreError:
            is_up = False
        yield GaugeMetricFamily("claimsift_store_up", "Whether the store can be read.", is_up)
        if status is None:
            return
        for name, help_text, value in (
            ("stored_records", "Records in the store.", status["records"]),
            ("flagged_rate", "The share of them that was flagged.", status["flagged_rate"]),
            ("budget", "The share to flag.", status["budget"]),
            ("maturity", "The learner's maturity.", status["detector"]["maturity"]["value"]),
        ):
            yield GaugeMetricFamily(f"claimsift_{name}", help_text, value)
        case_counts = GaugeMetricFamily("claimsift_cases", "Cases by verdict.", labels=["verdict"])
        for verdict, count in status["cases"].items():
            case_counts.add_metric([verdict], count)
        yield case_counts
