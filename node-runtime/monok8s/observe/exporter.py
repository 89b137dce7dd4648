"""Serves /metrics from one thread of its own. Nothing that happens there stops the program."""

import logging
import re
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from functools import cache

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.observe.rules import metrics
from monok8s.observe.rules.metrics import Sample, Source
from monok8s.observe.rules.report import Report
from monok8s.upgrade.hostlink import HOSTS_CTL, HostLink

log = logging.getLogger(__name__)
# A variable and no flag, which an older image would refuse.
VARIABLE = "MONOK8S_METRICS_ADDRESS"
_BIND_EVERY = 30.0
_REPORT_KEPT_FOR = 60.0
# Half of the time that Prometheus gives a scrape.
_REPORT_PATIENCE = 5.0


def host_report() -> Report:
    return documents.decode(run(*HOSTS_CTL, "report"), Report, "the host's report")


class Turns:
    """Counts the turns of a loop."""

    def __init__(self, turn: Callable[[], float]) -> None:
        self._turn, self._count, self._failures, self._last_success = turn, 0, 0, 0.0

    def turn(self) -> float:
        self._count += 1
        try:
            pause = self._turn()
        except Failure:
            self._failures += 1
            raise
        self._last_success = time.time()
        return pause

    def samples(self) -> Iterator[Sample]:
        yield Sample("turns_total", self._count)
        yield Sample("turn_failures_total", self._failures)
        yield Sample("last_success_timestamp_seconds", self._last_success)


class HostMetrics:
    """A report costs the host a second of work, so it is asked for only when someone scrapes, and then kept."""

    def __init__(self, node: str, host: HostLink, report: Callable[[], Report]) -> None:
        self._node, self._host, self._ask = node, host, report
        self._report: Report | None = None
        self._asking, self._due = threading.Thread(), 0.0

    def _refresh(self) -> None:
        try:
            self._report = self._ask()
        except (Failure, OSError) as failure:
            log.debug("the host gives no report: %s", failure)
            self._report = None

    def samples(self) -> Iterator[Sample]:
        if time.monotonic() >= self._due and not self._asking.is_alive():
            self._due = time.monotonic() + _REPORT_KEPT_FOR
            self._asking = threading.Thread(target=self._refresh, daemon=True)
            self._asking.start()
            self._asking.join(_REPORT_PATIENCE)
        try:
            host = self._host.read()
        except (Failure, OSError):
            host = None
        report = self._report
        yield Sample("host_readable", host is not None, {"part": "state"})
        yield Sample("host_readable", report is not None, {"part": "report"})
        yield from metrics.of_host(self._node, host) if host else ()
        yield from metrics.of_report(report) if report else ()


class _Server(socketserver.TCPServer):
    """Answers one client at a time. The library's own server would keep a thread for each one that stays silent."""

    allow_reuse_address = True

    def handle_error(self, *_: object) -> None:
        log.debug("a scrape failed", exc_info=True)


def _run(host: str, port: int, sources: tuple[Source, ...]) -> None:
    @cache
    def handler() -> type:
        # The library takes 2.5 MiB, which a node that nobody scrapes can keep.
        from monok8s.observe import scrape

        return scrape.handler(sources)

    said = ""
    while True:
        try:
            with _Server((host, port), lambda *request: handler()(*request)) as server:
                log.info("serving metrics on %s:%d", host, port)
                server.serve_forever(poll_interval=3600)
        except OSError as error:
            if str(error) != said:
                log.warning("no metrics until %s:%d can be had: %s; or set %s", host, port, error.strerror, VARIABLE)
            said = str(error)
        time.sleep(_BIND_EVERY)


def serve(address: str, *sources: Source) -> None:
    """`address` is `HOST:PORT`, `:PORT` or `off`."""
    if (address := address.strip().lower()) == "off":
        return
    match = re.fullmatch(r"([0-9.]*):([0-9]{1,5})", address)
    if not match or not 0 < int(match[2]) < 1 << 16:
        log.warning("no metrics, since %s is %r; write it as in 10.0.0.10:7490, :7490 or off", VARIABLE, address[:80])
        return
    threading.Thread(target=_run, args=(match[1], int(match[2]), sources), daemon=True).start()
