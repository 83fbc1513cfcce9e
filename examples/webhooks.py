"""Delivers each tenant's webhooks in order, while one endpoint is down and one answers 429.

    python -m supervisor --app examples.webhooks
    python -m examples.webhooks     # in a second terminal: play the tenants' endpoints, on loopback
"""  # fmt: skip

import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from pydantic import BaseModel

from workers import Backoff, Lease, Queue

TENANTS = ["down", "throttled", *(f"tenant-{number}" for number in range(1, 9))]
EVENTS_EACH = 5


class Event(BaseModel):
    url: str
    number: int


hooks = Queue("webhooks", Event)
opener = build_opener(ProxyHandler({}))


@hooks.consumer(concurrency=8, ordered=True, partition_rate="10/s", backoff=Backoff("200ms"))
def deliver(event: Event, lease: Lease[None]) -> None:
    # A delivery may be repeated, so the receiver is given a way to notice.
    request = Request(event.url, b"%d" % event.number, {"Idempotency-Key": lease.id})
    try:
        opener.open(request, timeout=10).close()
    except HTTPError as answer:
        wait = answer.headers.get("Retry-After", "")
        if answer.code != HTTPStatus.TOO_MANY_REQUESTS or not wait.isdecimal():
            raise
        lease.retry_after(int(wait))  # the tenant's later events wait too, and hold no slot


class Endpoint(HTTPServer):
    """A tenant's server. It refuses connections until it is opened."""

    def __init__(self, tenant: str) -> None:
        super().__init__(("127.0.0.1", 0), Receiver, bind_and_activate=False)
        self.socket.bind(self.server_address)
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}/"
        self.tenant = tenant
        self.throttles = tenant == "throttled"
        self.has_all = threading.Event()

    def open(self) -> None:
        self.server_activate()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Receiver(BaseHTTPRequestHandler):
    server: Endpoint

    def do_POST(self) -> None:
        endpoint, number = self.server, int(self.rfile.read(int(self.headers["Content-Length"])))
        status = HTTPStatus.NO_CONTENT
        if endpoint.throttles and number == 2:
            endpoint.throttles, status = False, HTTPStatus.TOO_MANY_REQUESTS
        print(f"{endpoint.tenant} answers {status} to event {number}\n", end="")
        self.send_response_only(status)
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            self.send_header("Retry-After", "1")
        self.end_headers()
        if number == EVENTS_EACH:
            endpoint.has_all.set()


def receive_all(*endpoints: Endpoint) -> None:
    for endpoint in endpoints:
        endpoint.open()
    for endpoint in endpoints:
        if not endpoint.has_all.wait(60):
            raise SystemExit(f"{endpoint.tenant} still lacks events: is the supervisor running?")


if __name__ == "__main__":
    down, *others = map(Endpoint, TENANTS)
    for each in (down, *others):
        events = [Event(url=each.url, number=number) for number in range(1, EVENTS_EACH + 1)]
        hooks.enqueue_many(events, partition=each.tenant, expires="10m")
    receive_all(*others)
    receive_all(down)  # it has held up nobody, and now catches up in order
