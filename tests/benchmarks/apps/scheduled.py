"""A task, and as a script its schedules: `FIRST END MOMENT` sets those that tick at that moment."""

import sys
from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

from workers import TaskQueue

from . import probe

queue = TaskQueue(probe.KEY, processes=2)
digest = queue.task(name="digest")(lambda number: probe.handle(number, 0))

if __name__ == "__main__":
    first, end, moment = map(int, sys.argv[1:])
    zones = sorted(available_timezones())
    for number in range(first, end):
        zone = zones[number % len(zones)]
        cron = f"{datetime.fromtimestamp(moment, ZoneInfo(zone)):%S %M %H} * * *"
        options = {"catch_up": number % 2 == 0, "overlap": number % 3 == 0}
        queue.schedules.set(f"d-{number}", digest.prepare(number), cron=cron, tz=zone, **options)
