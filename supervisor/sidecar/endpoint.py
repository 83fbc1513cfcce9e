"""Serves `/metrics`, `/healthz` and `/readyz`."""

import logging
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from itertools import accumulate
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from prometheus_client import Metric, generate_latest

from workers.telemetry.catalogue import INSTRUMENTS
from workers.telemetry.metrics import BOUNDS, Snapshot

log = logging.getLogger(__name__)

_MOST_CLIENTS = 64


def serve(
    listener: socket.socket,
    collect: Callable[[], Snapshot],
    why_not_live: Callable[[], str | None],
    why_not_ready: Callable[[], str | None],
) -> None:
    """Answer from daemon threads until the process ends."""
    pages: dict[str, Callable[[], _Reply]] = {
        "/metrics": partial(_metrics, collect),
        "/healthz": partial(_probe, why_not_live),
        "/readyz": partial(_probe, why_not_ready),
    }
    server = _Server(listener, pages)
    threading.Thread(target=server.serve_forever, args=[None], name="http", daemon=True).start()


class _Reply(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


def _probe(why_not: Callable[[], str | None]) -> _Reply:
    if reason := why_not():
        return _Reply(HTTPStatus.SERVICE_UNAVAILABLE, f"{reason}\n".encode())
    return _Reply(HTTPStatus.OK, b"ok\n")


def _metrics(collect: Callable[[], Snapshot]) -> _Reply:
    body = generate_latest(_Families(collect()))
    return _Reply(HTTPStatus.OK, body, "text/plain; version=0.0.4; charset=utf-8")


@dataclass
class _Families:
    """A snapshot under the names that OpenTelemetry's own translation to Prometheus gives."""

    snapshot: Snapshot

    def collect(self) -> Iterator[Metric]:
        families = {
            name: Metric(
                name.replace(".", "_"),
                instrument.description,
                instrument.kind,
                "seconds" if instrument.unit == "s" else "",
            )
            for name, instrument in INSTRUMENTS.items()
        }
        for name, suffix, labels, value in self._samples():
            families[name].add_sample(families[name].name + suffix, labels, value)
        return (family for family in families.values() if family.samples)

    def _samples(self) -> Iterator[tuple[str, str, dict[str, str], float]]:
        totals, gauges, _ = self.snapshot
        for series, value in gauges.items():
            yield series.name, "", series.attributes, value
        for series, count in totals.counters.items():
            yield series.name, "_total", series.attributes, count
        for series, (buckets, total) in totals.histograms.items():
            for bound, count in zip((*BOUNDS, "+Inf"), accumulate(buckets), strict=True):
                yield series.name, "_bucket", series.attributes | {"le": str(bound)}, count
            yield series.name, "_count", series.attributes, sum(buckets)
            yield series.name, "_sum", series.attributes, total


class _Server(ThreadingTCPServer):
    """A thread for each client. When too many linger the oldest goes, so a probe always gets in."""

    daemon_threads = True

    def __init__(self, listener: socket.socket, pages: dict[str, Callable[[], _Reply]]) -> None:
        super().__init__(("", 0), _Request, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.pages = pages
        self._clients: list[socket.socket] = []

    def process_request(self, request: Any, client_address: Any) -> None:
        self._clients = [client for client in self._clients if client.fileno() >= 0] + [request]
        if len(self._clients) > _MOST_CLIENTS:
            with suppress(OSError):
                self._clients.pop(0).shutdown(socket.SHUT_RDWR)
        super().process_request(request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):
            log.exception("could not answer an HTTP request")


class _Request(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        if page := self.server.pages.get(self.path.partition("?")[0]):
            reply = page()
        else:
            reply = _Reply(HTTPStatus.NOT_FOUND, f"try {', '.join(self.server.pages)}\n".encode())
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.content_type)
        self.send_header("Content-Length", str(len(reply.body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(reply.body)

    do_HEAD = do_GET

    def version_string(self) -> str:
        return "workqueue"

    def log_message(self, format: str, *args: Any) -> None:
        """Probes and scrapes come every few seconds, and would bury the log."""
