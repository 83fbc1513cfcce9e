"""Whether `task_finished` is sent for a stored ending, which costs a message of its own."""

from workers.contrib.django.compat import signals


def has_receivers() -> bool:
    """Besides Django's own, which logs."""
    return len(signals.task_finished.receivers) > 1
