"""What the manual says of an operator's orders. Each returns the counts that it reports."""

import math
from collections import Counter
from dataclasses import replace

from tests.model.model import LIVE, Message


def matches(message, filters):
    """But for `state`, which the driver has checked for every message."""
    return (
        filters.get("task", message.task) == message.task
        and filters.get("partition", message.partition) == message.partition
        and filters.get("match", "") in message.name
    )


def on_messages(model, action, messages):
    counts = Counter()
    for message in messages:
        if message.state not in LIVE:
            counts["gone"] += 1
        elif message.state == "leased":
            counts["running"] += 1
        elif action != "run":
            if message.is_failing:
                message.due = 0  # a back-off goes with the failures
            model.end(message, "dead" if action == "park" else "cancelled")
            counts["parked" if action == "park" else "deleted"] += 1
        elif message.state == "successor":
            counts["successor"] += 1
        elif message.due <= model.now:
            counts["ready"] += 1
        else:
            message.due = model.now
            counts["made_due"] += 1
    return counts


def on_letters(model, action, messages):
    """A letter counts as retried only if it is back when the whole order is done."""
    letters = [each for each in messages if each.state == "dead"]
    if action == "retry":
        letters.sort(key=lambda each: each.parked)
    for letter in letters:
        rivals = filter(model.is_bound_to_run, model.under_key(letter.debounce))
        if action == "purge" or any(each.enqueued > letter.enqueued for each in rivals):
            model.end(letter, "cancelled")
        else:
            _send_back(model, letter)
    back = sum(each.state in LIVE for each in letters)
    counts = Counter(gone=len(messages) - len(letters), retried=back)
    counts["purged" if action == "purge" else "dropped"] = len(letters) - back
    return +counts


def _send_back(model, letter):
    """It keeps its due time, its deliveries and its steps, and loses its dedup key and expiry."""
    kept = "enqueued", "debounce", "member_of", "callback_of", "deliveries", "steps", "due", "state"
    fresh = Message(letter.name, letter.task, letter.options, letter.serial, expires=math.inf)
    vars(letter).update(vars(replace(fresh, **{name: getattr(letter, name) for name in kept})))
    model.replace_under_key(letter)
    model.store(letter, letter.due)
