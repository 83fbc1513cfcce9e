"""The view of tasks, in Chromium."""

import re

from playwright.sync_api import expect

from tests.support.figures import runs, store_past
from tests.support.tasks import send

APP = """
from workers import TaskQueue

tasks = TaskQueue("jobs", concurrency=4)

@tasks.task(name="mail")
def mail(): ...

@tasks.task(name="ocr", max_running=2)
def ocr():
    time.sleep(0.5)

@tasks.task(name="<b>charge</b> & more", max_attempts=1)
def charge():
    raise KeyError("no card")

@tasks.task(name="sync", backoff="1h")
def sync():
    raise ConnectionError("no answer")

@tasks.task(name="other", max_attempts=1)
def other():
    raise ValueError
"""
CHARGE = "<b>charge</b> & more"


def test_it_says_which_task_is_slow_and_which_fails_and_leads_to_their_messages(
    fleet, client, admin, console, visit, wait_until
):
    fleet.write_app(APP)
    for task in ["mail"] * 7 + ["ocr"] + [CHARGE] * 3 + ["sync"] * 2 + ["other"]:
        send(client, task)
    store_past(admin, 3 * 86400, {"mail": runs(1000, 250, seconds=2)})
    fleet.start()
    wait_until(lambda: client.xlen("jobs") == 2)
    page = visit(console(), viewport={"width": 1280, "height": 800})
    names, runs_legend = page.locator("td.name"), page.locator(".legend").first

    def follow(name):
        page.get_by_role("link", name=name, exact=True).click()

    def cell(task, heading):
        return page.get_by_role("row").filter(has_text=task).locator(f"[data-label='{heading}']")

    follow("Tasks")
    expect(names.first).to_have_text(CHARGE)
    expect(cell(CHARGE, "Failure rate")).to_have_text("100%")
    expect(cell("ocr", "Limit")).to_have_text("2 at once")
    expect(runs_legend).to_have_text("succeeded8retried0failed6")
    assert page.locator(".scroll").evaluate("box => box.scrollWidth <= box.clientWidth")
    send(client, "mail")
    expect(cell("mail", "Succeeded")).to_have_text("8", timeout=15_000)

    follow("p95")
    expect(names.first).to_have_text("ocr")
    follow("p95")
    expect(names.last).to_have_text("ocr")

    follow("7d")
    expect(cell("mail", "Failure rate")).to_have_text("19.9%")
    follow("mail")
    expect(runs_legend).to_have_text("succeeded1,008retried0failed250")
    bar = page.locator("path.bar.bad").bounding_box()
    page.mouse.move(bar["x"] + bar["width"] / 2, bar["y"])
    expect(runs_legend).to_have_text("succeeded1,000retried0failed250")
    expect(page.locator(".legend").last).to_have_text(re.compile(r"p50(1\.9\d?|2)s"))

    follow(f"Dead letters of {CHARGE}")
    expect(page.locator("table.letters tbody tr")).to_have_count(3)
    page.go_back()
    follow("Failing messages of sync")
    expect(page.get_by_role("row").filter(has_text="no answer")).to_have_count(2)
    page.go_back()

    page.set_viewport_size({"width": 360, "height": 740})
    page.get_by_label("Sort by").get_by_role("link", name="Succeeded").click()
    expect(names.first).to_have_text("mail")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
