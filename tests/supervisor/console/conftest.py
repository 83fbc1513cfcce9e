import re
import shutil
from contextlib import ExitStack

import httpx
import pytest

from workers import Queue, Worker

# The browser reaches the test's own servers and nothing else.
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Each window would draw an address bar in a process of its own, which costs more than most tests.
# This takes the place of Playwright's list, so it repeats what matters of that.
_UNWANTED = (
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "PreloadTopChromeWebUI"),
    *("SpareRendererForSitePerProcess", "PaintHolding", "DestroyProfileOnBrowserClose"),
    *("AimEnabled", "HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable", "LensOverlay"),
    *("MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints", "PreconnectToSearch"),
)
_LEAN = ["--disable-gpu", f"--disable-features={','.join(_UNWANTED)}"]


@pytest.fixture
def console(fleet):
    """`console(*arguments, **settings)` starts `web`, and gives a client that is let in."""
    with ExitStack() as stack:

        def start(*arguments, env=None, **settings):
            replica = fleet.start("web", *arguments, env=env or {"PORT": 0}, **settings)
            replica.wait_for_log("the console is at")
            port, token = re.search(r"is at \S+:(\d+)/(?:#token=(\w+))?", replica.log).groups()
            http = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)
            http.replica, http.token = replica, token
            if token:
                http.headers["authorization"] = f"Bearer {token}"
            return stack.enter_context(http)

        yield start


@pytest.fixture
def park(redis_url, client, wait_until):
    """`park(*payloads)` has a real worker fail each in `orders`, and returns their ids."""
    orders = Queue("orders", bytes)

    @orders.consumer(max_attempts=1)
    def fail(payload):
        raise ValueError(f"no good: {payload[:80].decode(errors='replace')}")

    def park(*payloads):
        ids = orders.enqueue_many(list(payloads))
        with Worker(orders):
            wait_until(lambda: client.xlen("orders") == 0)
        return ids

    return park


@pytest.fixture(scope="package")
def browser():
    binary = shutil.which("chromium") or shutil.which("chromium-browser")
    if not binary:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=binary, args=_OFFLINE + _LEAN)


@pytest.fixture
def visit(browser):
    """`visit(console, fragment)` opens a page. Script errors and outside loads fail the test."""
    faults = []
    with ExitStack() as stack:

        def visit(console, fragment="", **options):
            home = str(console.base_url)
            page = stack.enter_context(browser.new_context(**options)).new_page()
            page.on("pageerror", faults.append)
            page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
            page.on("request", lambda sent: sent.url.startswith(home) or faults.append(sent.url))
            token = f"&token={console.token}" if console.token else ""
            page.goto(f"{home}/#{fragment}{token}")
            return page

        yield visit
    assert not faults
