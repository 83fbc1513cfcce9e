"""The incidents again, in Chromium."""

import re

from playwright.sync_api import expect

from tests.support.letters import clear_dead
from workers import Join, Queue
from workers.testing import drain

PHONE = {"viewport": {"width": 360, "height": 740}}


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def test_a_failing_queue_leads_from_the_advice_to_one_cause_and_parks_it(
    incident_shop, console, visit, orders_admin, wait_until
):
    fleet, orders = incident_shop("ordered=True"), Queue("orders", dict)
    bank = orders.enqueue({"customer": "ada", "does": "charge"}, partition="eu")
    orders.enqueue({"customer": "ada"}, partition="eu")
    orders.enqueue_many([{"customer": "bob", "does": does} for does in ("charge", "parse")])
    fleet.start()
    wait_until(lambda: orders_admin.stats().failing == 3)
    page = visit(console(), **PHONE)
    advice, question = page.locator(".advice"), page.locator("#question")

    expect(advice).to_contain_text("3 failing messages, most often TimeoutError in app.charge")
    expect(advice).to_be_in_viewport()
    advice.get_by_role("link", name="Show").click()
    page.get_by_role("link", name="partitions").click()
    page.get_by_role("link", name="the bank did not answer for ada").click()
    expect(page.locator("#drawer")).to_contain_text(re.compile(f"{bank}.*in charge", re.DOTALL))

    press(page.locator("#drawer"), "Close")
    page.get_by_label("Remove the filter by partition").click()
    expect(page.get_by_label("Remove the filter by partition")).to_have_count(0)
    page.get_by_label("Causes").get_by_role("link", name="TimeoutError in app.charge").click()
    press(page, "Park all that match")
    expect(question).to_contain_text("Park 2 messages of orders?")
    expect(question).to_contain_text("with the cause “TimeoutError in app.charge”")
    orders.enqueue({"customer": "later", "does": "charge"})
    wait_until(lambda: orders_admin.stats().failing == 4)
    press(question, "Park")

    expect(page.locator("#toast")).to_have_text("Parked 2 messages.")
    assert (orders_admin.stats().dead, orders_admin.stats().failing) == (2, 2)


def test_a_search_finds_one_letter_and_an_order_spares_it_once_parked_anew(
    console, visit, park, orders_admin
):
    ids = park(*[b"customer %d." % number for number in range(300)])
    page = visit(console(), "view=dead")
    expect(page).to_have_url(re.compile("queue=orders"))

    page.get_by_role("searchbox").fill("Customer 7.")
    page.keyboard.press("Enter")
    expect(page.locator("td.payload")).to_have_text(["customer 7."])
    press(page, "Purge all that match")
    expect(page.locator("#question")).to_contain_text("containing “Customer 7.”")
    clear_dead(orders_admin, "retry", [ids[7]])
    park()
    press(page.locator("#question"), "Purge")

    expect(page.locator("#toast")).to_contain_text(
        "Purged 0 of 1 dead letter. 1 was left alone: sent back and parked again"
    )
    assert orders_admin.stats().dead == 300


def test_a_long_list_is_read_only_as_far_as_asked(console, visit, client):
    client.eval("for n = 1, 60000 do redis.call('XADD', KEYS[1], '*', 'data', n) end", 1, "orders")
    page = visit(console(), "view=messages")
    expect(page.locator(".progress")).to_contain_text("Stopped")

    page.route("**/results?*advance=true", lambda held: None)
    press(page, "Delete all")
    press(page, "Stop")

    expect(page.locator(".progress")).to_contain_text("Stopped")
    expect(page.locator("#question")).to_be_hidden()
    assert client.xlen("orders") == 60000


def test_a_link_opens_what_it_names_or_nothing(console, visit, park, client):
    park(b"kept")
    orders = Queue("orders", bytes)
    Join([orders.prepare(b"member")], then=orders.prepare(b"then")).enqueue()
    client.set("broken", "text")
    http = console("orders", "broken", "{builds}:pending")
    page = visit(http)
    expect(page.locator(".advice")).to_contain_text("the key 'broken' has the wrong type")
    expect(page.get_by_label("Oldest unfinished joins")).to_contain_text("0 of 1")
    page.locator("tr", has_text="orders").locator("[data-label=Ready] a").click()
    expect(page.locator("td.payload")).to_have_text(["member"])

    for view in ("", "messages", "dead", "jobs"):
        page.goto(f"{http.base_url}/#view={view}&queue=no-{view}&id=1-1")
        expect(page.get_by_text(f"There is nothing named no-{view}")).to_be_visible()
        expect(page.get_by_role("button")).to_have_count(0)


def test_an_open_drawer_follows_its_message_and_shows_an_outage(console, visit, start_redis):
    server = start_redis()
    orders = Queue("orders", int, url=server.url)
    message_id = orders.enqueue(1, delay="1h")
    page = visit(console(redis_url=server.url), f"view=messages&queue=orders&id={message_id}")
    drawer = page.locator("#drawer")
    expect(drawer.locator(".badge")).to_have_text("delayed")

    orders.cancel(message_id)
    expect(drawer).to_contain_text("It is gone")
    server.stop()
    expect(drawer.get_by_role("alert")).to_contain_text("Redis at")


def test_letters_go_back_oldest_first_and_those_that_are_dropped_are_counted(
    console, visit, orders_admin
):
    orders, seen = Queue("orders", str), []
    for name, options in [("v1", {"debounce": "row"}), ("v2", {"debounce": "row"})] + [
        (str(number), {"partition": "a"}) for number in range(5)
    ]:
        list(orders_admin.act_on_messages("park", {orders.enqueue(name, **options): None}))
    page = visit(console(), "view=dead&queue=orders")

    press(page, "Retry all")
    press(page.locator("#question"), "Retry")

    expect(page.locator("#toast")).to_contain_text(
        "Sent back 6 of 7 dead letters. 1 was dropped: a newer"
    )
    orders.consumer(ordered=True)(lambda name: seen.append(name))
    drain(orders)
    assert [name for name in seen if name != "v2"] == [*"01234"] and "v2" in seen
