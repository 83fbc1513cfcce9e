from playwright.sync_api import expect

from workers import Queue

APP = """
Queue("empty", int)
Queue("jobs", int).schedule("yearly", 0, cron="@yearly")
"""
MARKUP = "<img src=x onerror=alert(1)>"


def test_schedules_are_paged_found_paused_run_and_deleted(fleet, console, visit, client):
    def row(name):
        return page.get_by_role("row").filter(has=page.get_by_text(name, exact=True))

    def press(name, label, confirmation=None):
        row(name).get_by_role("button", name=label).click()
        if confirmation:
            page.get_by_role("button", name=confirmation).click()

    fleet.write_app(APP)
    queue = Queue("jobs", int)
    for name in [MARKUP, *(f"digest-{number:02}" for number in range(60))]:
        queue.schedules.set(name, 1, cron="0 8 1 1 *", tz="Europe/Rome", overlap=False)
    client.hset("{jobs}:wq1:schedule:digest-00", "rule", "0 8 * * * Mars/Olympus")
    page = visit(console())
    toast = page.locator("#toast")

    page.get_by_role("link", name="Schedules", exact=True).click()
    expect(page.get_by_text("1–50 of 62")).to_be_visible()  # noqa: RUF001
    expect(row("digest-00")).to_contain_text("no time zone 'Mars/Olympus'")
    expect(row("yearly").get_by_role("button", name="Delete")).to_be_disabled()

    press("yearly", "Pause")
    expect(row("yearly")).to_contain_text("paused")
    press("yearly", "Resume")
    expect(row("yearly")).to_contain_text("active")

    press(MARKUP, "Run", "Run it")
    expect(toast).to_contain_text("Enqueued")
    assert queue.schedules.get(MARKUP).last_id in toast.inner_text()
    press(MARKUP, "Run", "Run it")
    expect(toast).to_contain_text("Nothing was enqueued")
    assert queue.length() == 1

    page.get_by_role("link", name="Next").click()
    expect(page.locator("tbody tr")).to_have_count(12)
    expect(page.locator("tbody tr").first).to_contain_text("digest-48")
    press("digest-59", "Delete", "Delete it")
    expect(row("digest-59")).to_have_count(0)
    assert queue.schedules.get("digest-59") is None

    page.get_by_role("searchbox").fill("digest-1")
    page.keyboard.press("Enter")
    expect(page.get_by_text("1–10 of 10")).to_be_visible()  # noqa: RUF001
    expect(page.locator("tbody tr").last).to_contain_text("digest-19")
