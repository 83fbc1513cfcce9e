import json
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect

from workers import Queue
from workers.jobs import JobManager

MARKUP = "<img src=x onerror=alert(1)><b id=injected>"
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
APP = """
    from workers.jobs import JobManager, Report

    orders = Queue("orders", str)
    orders.schedule("yearly", "tick", cron="0 0 1 1 *")

    @orders.consumer(concurrency=4)
    def ship(order):
        record("started", order=order)
        if order == "slow":
            hold("go")

    class Builds:
        def launch(self, job):
            return Report.processing()

        def check(self, job):
            if "error" in job.spec:
                return Report.failed(job.spec["error"])
            return Report.processing({"step": 2**60 + 1})

        def cancel(self, job):
            record("cancelled", id=job.id)

    builds = JobManager(dict, Builds(), name="builds", check_interval="200ms")
"""


def cell(page, label):
    return page.locator("table.queues tr", has_text="orders").locator(f"[data-label='{label}']")


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def test_the_overview_follows_a_fleet_and_pauses_it(fleet, console, visit):
    fleet.write_app(APP)
    orders = Queue("orders", str)
    slow = orders.enqueue("slow")
    orders.enqueue("later", delay="1h")
    page = visit(console())
    expect(page.locator(".advice")).to_contain_text("orders has 1 message ready and no live worker")
    expect(cell(page, "Delayed")).to_have_text("1")
    expect(page.get_by_label("Schedules")).to_contain_text("0 0 1 1 * UTC")

    (pid,) = fleet.start().wait_for_workers(key="orders")
    expect(cell(page, "Running")).to_have_text("1 / 4")
    expect(page.get_by_label("Replicas")).to_contain_text(f"orders pid {pid}")
    expect(page.get_by_label("Longest-held leases")).to_contain_text(slow)

    # The second click of a double click, on the button that has by then become Resume.
    press(page, "Pause orders")
    page.get_by_role("button", name="Resume orders").dispatch_event("click", {"detail": 2})
    expect(cell(page, "State")).to_have_text("paused")
    assert '"paused": true' in fleet.run("status", "orders", "--json").stdout
    orders.enqueue_many(["quick"] * 30)
    expect(cell(page, "Ready")).to_have_text("30")

    press(page, "Resume orders")
    fleet.wait_for("started", 30, order="quick")
    # Somewhere the line of work done leaves the floor, which is at 100.
    line = page.get_by_label("Throughput over time").locator("g.good .line")
    expect(line).to_have_attribute("d", re.compile(r",\d\d?\."))


def test_dead_letters_are_read_retried_and_purged(console, visit, park, client):
    first, second, third, _ = park(MARKUP.encode(), b"second", b"third", b"fourth")
    page = visit(console(), "view=dead")
    rows, drawer, question = map(page.locator, (".letters tbody tr", "#drawer", "#question"))
    expect(rows).to_have_count(4)
    expect(rows.filter(has_text=first).locator(".payload")).to_have_text(MARKUP)

    page.get_by_role("link", name=first, exact=True).click()
    expect(drawer).to_contain_text("Traceback (most recent call last)")
    expect(drawer).to_contain_text(f"ValueError: no good: {MARKUP}")
    expect(page.locator("#injected")).to_have_count(0)
    drawer.get_by_role("button", name="Retry").dblclick()
    expect(page.locator("#toast")).to_have_text("Sent back 1 dead letter.")
    expect(rows).to_have_count(3)
    assert [fields[b"data"] for _, fields in client.xrange("orders")] == [MARKUP.encode()]

    press(page, "Purge all")
    press(question, "Go back")
    for each in (second, third):
        page.get_by_label(f"Select {each}", exact=True).check()
    press(page, "Purge 2 selected")
    press(question, "Purge")
    expect(rows.locator(".payload")).to_have_text(["fourth"])

    press(page, "Retry all")
    press(question, "Retry")
    expect(page.get_by_text("No dead letters")).to_be_visible()
    assert client.xlen("orders") == 2


def test_marks_that_would_turn_text_around_are_spelled_out(console, visit, park):
    marks = [*range(0x202A, 0x202F), *range(0x2066, 0x206A)]
    (letter,) = park("".join(map(chr, marks)).encode())
    spelled = "".join(f"\\u{mark:x}" for mark in marks)

    page = visit(console(), f"view=dead&queue=orders&id={letter}")

    expect(page.locator("td.payload")).to_have_text([spelled])
    expect(page.locator("#drawer")).to_contain_text(f"no good: {spelled}")


def test_the_list_holds_still_while_letters_arrive_and_has_pages(console, visit, park):
    (old,) = park(b"old")
    page = visit(console(), "view=dead")
    page.get_by_label(f"Select {old}").check()
    purge = page.get_by_role("button", name="Purge 1 selected")
    purge.focus()

    park(*[b"new"] * 50)
    expect(page.get_by_text("Now 51: refresh")).to_be_visible()
    expect(page.locator("td.payload")).to_have_text(["old"])
    expect(purge).to_be_focused()

    press(page, "Now 51: refresh")
    expect(page.locator("td.payload")).to_have_text(["new"] * 50)
    page.get_by_label("Select this page").check()
    park(b"newer still")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("td.payload")).to_have_text(["old"])
    expect(page.get_by_role("button", name="Purge 51 selected")).to_be_visible()
    page.get_by_role("link", name=old).click()
    expect(page.locator("#drawer")).to_contain_text("no good: old")
    page.keyboard.press("Escape")
    expect(page).not_to_have_url(re.compile("id="))


def test_jobs_are_listed_by_status_shown_and_cancelled(fleet, console, visit):
    fleet.write_app(APP)
    fleet.start()
    builds = JobManager(dict, name="builds")
    builds.submit({"id": "endless"})
    builds.submit({"id": "broken", "error": MARKUP})
    page = visit(console(), "view=jobs")
    drawer, statuses = page.locator("#drawer"), page.get_by_role("navigation", name="Status")

    statuses.get_by_role("link", name="failed").click()
    expect(page.locator("td.outcome")).to_have_text([MARKUP])
    statuses.get_by_role("link", name="processing").click()
    page.get_by_role("link", name="endless").click()
    expect(drawer).to_contain_text(f'"step": {2**60 + 1}')

    press(drawer, "Cancel job")
    press(page.locator("#question"), "Cancel it")
    expect(drawer.locator(".badge")).to_have_text("cancelled")
    expect(drawer.get_by_text("Cancel job")).to_have_count(0)
    fleet.wait_for("cancelled", id="endless")


def test_an_outage_is_shown_and_outlived(console, visit, start_redis):
    server = start_redis()
    page = visit(console("orders", redis_url=server.url))
    expect(cell(page, "Ready")).to_have_text("0")

    server.stop()
    expect(page.get_by_role("alert")).to_contain_text("Redis at")
    press(page, "Pause orders")
    expect(page.locator("#toast")).to_contain_text("is not available")

    server.start()
    Queue("orders", int, url=server.url).enqueue(1)
    expect(cell(page, "Ready")).to_have_text("1")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_it_fits_a_phone_in_the_dark_behind_a_password(console, visit, park):
    (letter,) = park(b"w" * 5000)
    Queue(MARKUP + "k" * 200, int).enqueue(1)
    http = console(web_password="pässword")
    credentials = {"username": "me", "password": "pässword"}
    page = visit(http, color_scheme="dark", http_credentials=credentials, **PHONE)

    for fragment, landmark in (
        ("", ".queues"),
        ("view=jobs", "text=No job managers"),
        ("view=messages", ".letters"),
        ("view=dead", ".letters .reason >> text=no good"),
        (f"view=dead&queue=orders&id={letter}", "#drawer pre >> nth=0"),
    ):
        page.goto(f"{http.base_url}/#{fragment}")
        expect(page.locator(landmark)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        expect(page.locator("#injected")).to_have_count(0)
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 15, 20)")


def test_a_link_that_is_followed_just_as_a_reply_arrives_still_opens(console, visit, park):
    (letter,) = park(b"wanted")
    page = visit(console())
    expect(page.locator(".queues")).to_be_visible()

    # The browser tells of a new fragment only later, so the reply is handled first.
    page.evaluate(
        """(link) => {
            const { json } = Response.prototype;
            Response.prototype.json = async function () {
                const body = await json.call(this);
                if (this.url.endsWith("/fleet?") && location.hash === "#view=dead") {
                    location.hash = link;
                }
                return body;
            };
            location.hash = "view=dead";
        }""",
        f"view=dead&queue=orders&id={letter}",
    )

    expect(page.locator("#drawer")).to_contain_text("no good: wanted")


def test_an_order_that_ends_late_leaves_another_letter_open(console, visit, park):
    retried, opened = park(b"retried", b"opened")
    page, orders = visit(console(), "view=dead"), []
    page.route("**/order/chosen?", lambda order: orders.append(order))
    page.get_by_label(f"Select {retried}", exact=True).check()
    press(page, "Retry 1 selected")
    page.get_by_role("link", name=opened, exact=True).click()
    expect(page.locator("#drawer")).to_contain_text("no good: opened")

    orders[0].continue_()

    expect(page.locator(".letters tbody tr")).to_have_count(1)
    expect(page.locator("#drawer")).to_be_visible()


def test_a_closed_drawer_frees_the_page_before_the_server_answers(console, visit, park):
    (letter,) = park(b"opened")
    page = visit(console(), f"view=dead&queue=orders&id={letter}")
    expect(page.locator("#drawer")).to_contain_text("no good: opened")
    page.route("**/fleet?", lambda held: None)

    press(page, "Close")
    page.get_by_role("searchbox").fill("typed")

    expect(page.get_by_role("searchbox")).to_have_value("typed")
    expect(page.locator("#drawer")).to_be_hidden()


def test_the_token_is_kept_for_the_console_alone(console, visit, park):
    payload = b"\xff secret"
    (letter,) = park(payload)
    http = console()
    page = visit(http, f"view=dead&queue=orders&id={letter}")
    expect(page.locator("#drawer")).to_contain_text("secret")
    assert http.token not in page.url

    sent, tab = [], page.context.new_page()
    tab.on("request", lambda request: sent.append(request))
    tab.goto(page.url)
    with tab.expect_download() as saving:
        press(tab, "Download")

    assert saving.value.path().read_bytes() == payload
    assert saving.value.suggested_filename == f"orders-{letter}.bin"
    assert not page.context.cookies()  # which every port of the host would be sent
    assert http.token not in str([(each.url, each.headers.get("referer")) for each in sent])


def test_a_page_without_the_token_asks_for_it_and_takes_it(console, browser, park):
    park(b"secret")
    http = console()
    with browser.new_page() as page:
        page.goto(f"{http.base_url}/#view=dead")
        expect(page.get_by_role("alert")).to_contain_text("open the URL that the console printed")

        page.goto(f"{http.base_url}/#token={http.token}")
        expect(cell(page, "Dead")).to_have_text("1")


def test_a_token_that_was_kept_gives_way_to_a_password(console, visit, park):
    park(b"secret")
    http = console()
    page = visit(http, http_credentials={"username": "me", "password": "hunter2"})
    expect(cell(page, "Dead")).to_have_text("1")
    assert http.replica.stop() == 0

    console(env={"PORT": http.base_url.port}, web_password="hunter2")
    page.reload()

    expect(cell(page, "Dead")).to_have_text("1")


def test_a_page_on_another_port_cannot_purge(console, browser, park, tmp_path):
    (letter,) = park(b"kept")
    http = console()
    target = f"{http.base_url}/api/order/chosen"
    shown = partial(http.get, "/api/letter", params={"queue": "orders", "id": letter})
    stamps = {letter: shown().json()["stamp"]}
    order = {"queue": "orders", "kind": "dead", "action": "purge", "stamps": stamps}
    files = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as other, browser.new_page() as page:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        # The browser sends it, and keeps the answer from the script.
        page.evaluate(
            "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body}).catch(() => {})",
            [target, json.dumps(order)],
        )
        other.shutdown()

    assert shown().json()["data"] == "kept"
