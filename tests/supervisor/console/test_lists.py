"""The lists of messages and dead letters, in Chromium."""

import json
import re

from playwright.sync_api import expect

from tests.support.letters import clear_dead
from tests.support.tasks import reaches
from workers import Join, Queue
from workers.jobs import JobManager, Report
from workers.testing import drain

DESKTOP = {"viewport": {"width": 1280, "height": 720}}
APP = """
tasks = TaskQueue("jobs", keep_result="1h", concurrency=2)

@tasks.task(name="endless")
def endless():
    record("start")
    hold()

@tasks.task(name="report")
def report(customer: str) -> str:
    return "page " * 20_000 + "the end"
"""


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def saved(page, name):
    with page.expect_download() as saving:
        button(page, name).click()
    return json.loads(saving.value.path().read_bytes())


def test_a_running_task_is_stopped_and_one_that_has_ended_is_found(app, fleet, console, visit):
    tasks = app(APP)
    endless, report = tasks.endless.enqueue(), tasks.report.enqueue("ada")
    fleet.start(visibility_timeout="5s")
    fleet.wait_for("start")
    reaches(report, "succeeded")
    page = visit(console(), f"view=messages&queue=jobs&id={endless.id}")
    drawer, question = page.locator("#drawer"), page.locator("#question")

    expect(button(drawer, "Delete")).to_be_disabled()
    expect(drawer.locator(".why")).to_have_text("Only Cancel reaches a running message.")
    button(drawer, "Cancel").click()
    question.get_by_label("Also stop sync handlers").check()
    button(question, "Yes, cancel").click()
    expect(page.locator("#toast")).to_contain_text("Cancelled 1 message. 1 was running.")
    expect(drawer.locator(".badge")).to_have_text("cancelled")
    button(drawer, "Close").click()

    page.get_by_role("searchbox").fill(report.id)
    page.keyboard.press("Enter")
    expect(page.locator(".elsewhere")).to_contain_text("succeeded")
    expect(page.get_by_text("Nothing matches")).to_have_count(0)
    page.get_by_role("link", name="Open it").click()
    expect(drawer).to_contain_text(re.compile("Ran for.*Kept until.*page page"))
    assert saved(page, "Download the result").endswith("the end")
    button(drawer, "Close").click()
    expect(page.locator("td.payload")).to_have_text(['{"customer":"ada"}'])
    expect(page.get_by_role("checkbox")).to_have_count(0)


def test_a_search_goes_along_and_spans_queues(console, visit, park):
    park(b"for ada", b"for bob")
    Queue("mail", str).enqueue_many(["to ada", "to bob"])
    page = visit(console(), "view=messages&queue=orders&match=ada")
    payloads = page.locator("td.payload")

    expect(page.get_by_text("Nothing matches")).to_be_visible()
    page.get_by_label("Views").get_by_role("link", name="Dead letters").click()
    expect(payloads).to_have_text(["for ada"])
    page.get_by_label("Queue", exact=True).get_by_role("link", name="mail").click()
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    page.get_by_label("Views").get_by_role("link", name="Messages").click()
    page.get_by_label("State").get_by_role("link", name="ready").click()
    expect(payloads).to_have_text(["to ada"])
    expect(button(page, "Run all that match")).to_be_disabled()

    page.get_by_role("searchbox").fill("bob")
    button(page, "All queues").click()
    expect(payloads).to_have_text(["to bob", "for bob"])
    page.get_by_label("orders: dead letters").locator("td.name a").click()
    expect(page.locator("#drawer")).to_contain_text("no good: for bob")

    page.goto(page.url.partition("#")[0] + "#view=messages&queue=mail&state=redy")
    expect(page.get_by_text("There is no state named redy")).to_be_visible()
    expect(page.locator("#bar")).to_contain_text("Live")
    expect(page.get_by_role("button")).to_have_count(0)


def test_ticks_follow_their_rows_and_a_purge_says_all_that_it_does(
    console, visit, orders_admin, client
):
    orders = Queue("orders", int)
    join = Join([orders.prepare(each) for each in range(120)], then=orders.prepare(-1)).enqueue()
    ids = [entry.decode() for entry, _ in client.xrange("orders")]
    list(orders_admin.act_on_messages("park", dict.fromkeys(ids)))
    page = visit(console(), "view=dead&queue=orders")

    for number, (first, last) in enumerate([(1, 50), (51, 100), (101, 120)]):
        if number:
            page.get_by_role("link", name="Next").click()
        expect(page.locator(".pager")).to_contain_text(f"{first}\N{EN DASH}{last}")
        page.get_by_label("Select this page").check()
    clear_dead(orders_admin, "retry", [ids[0], ids[-1]])  # on this page, and on the first
    button(page, "Purge 118 selected").click()
    expect(page.locator("#question .warning")).to_contain_text(f"{join.id}, by ending 118 members")

    steps = iter([lambda order: order.continue_(), lambda order: order.abort()])
    page.route("**/order/chosen?", lambda order: next(steps)(order))
    button(page.locator("#question"), "Purge").click()
    expect(page.locator("#toast .line")).to_have_text(
        [
            "Purged 100 of 118 dead letters.",
            "Of the other 18, some may be done: the list shows what is left.",
            "It stopped at an error: The console's server does not answer.",
        ]
    )
    expect(button(page, "Purge 18 selected")).to_be_visible()


def test_many_causes_and_long_names_leave_room_for_the_letters(declare, console, visit):
    tasks = declare(max_attempts=1)

    @tasks.task(name="ship")
    def ship(number: int):
        raise type(f"Error{number}", (Exception,), {})("no good")

    partitions = [f"tenant-{'long-' * 60}{number}" for number in range(25)]
    for number, partition in enumerate(partitions):
        ship.using(partition=partition, headers={"by": "ada"}).enqueue(number)
    drain(tasks, raise_errors=False)
    page = visit(console(), "view=dead&queue=jobs", **DESKTOP)
    rows = page.locator(".letters tbody tr")

    expect(rows.nth(3)).to_be_in_viewport(ratio=1)
    task, failures = (page.get_by_role("columnheader", name=each) for each in ("Task", "Failures"))
    lines = """(heading) => {
        const text = new Range();
        text.selectNodeContents(heading);
        return text.getClientRects().length;
    }"""
    assert (task.evaluate(lines), failures.evaluate(lines)) == (1, 1)
    assert rows.first.locator(".payload").bounding_box()["width"] > 200
    button(page, "More causes").click()
    expect(page.get_by_label("Causes").get_by_role("link")).to_have_count(20)

    page.get_by_role("link", name=partitions[7]).click()
    expect(rows).to_have_count(1)
    rows.locator("td.name a").click()
    expect(page.locator("#drawer")).to_contain_text("by: ada")


def test_the_rest_of_a_jobs_result_can_be_saved(console, visit, work):
    class Builds:
        def launch(self, job):
            return Report.succeeded({"log": "line " * 20_000 + "the end"})

        check = cancel = launch

    builds = JobManager(dict, Builds(), name="builds")
    job_id = builds.submit({"id": "long"})
    work(builds.queues[0])
    page = visit(console(), f"view=jobs&queue={{builds}}:pending&id={job_id}")

    assert saved(page, "Download the whole job")["result"]["log"].endswith("the end")
