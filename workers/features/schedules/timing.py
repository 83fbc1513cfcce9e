"""Which tick of a schedule is next, and what becomes of late ones. Times are in milliseconds."""

from typing import NamedTuple

from workers.features.schedules.rules import Rule

LATE_BUT_NOT_MISSED = 5000
_REMEMBERED_PAST_NEXT_TICK = 30 * 86_400_000


class Ticks(NamedTuple):
    """Those from `due` to `through`, for which one message stands."""

    due: int
    through: int
    are_missed: bool


def next_ticks(
    rule: Rule, done_until: int, now: int, watching_since: int, behind_since: int | None = None
) -> Ticks:
    """They may not be due yet. Waiting behind other schedules' ticks does not make one missed."""
    due = rule.after(done_until)
    is_late = due <= now and due < max(watching_since, now - LATE_BUT_NOT_MISSED)
    is_missed = due < max(watching_since, (behind_since or now) - LATE_BUT_NOT_MISSED)
    return Ticks(due, now if is_late else due, is_late and is_missed)


def has_stepped_back(rule: Rule, done_until: int, now: int) -> bool:
    """Whether the clock has, and past several ticks. Waiting would silence the schedule."""
    return done_until > now and rule.after(rule.after(now)) <= done_until


def remembered_for(rule: Rule, now: int) -> int:
    """How long Redis keeps a declared schedule that does not tick."""
    return rule.after(now) - now + _REMEMBERED_PAST_NEXT_TICK
