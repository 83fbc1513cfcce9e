"""An operator's orders on dead letters, without the command line."""


def clear_dead(admin, action, ids):
    """Retry or purge these letters, whenever they were parked. Returns the ids that it found."""
    outcomes = admin.act_on_dead(action, dict.fromkeys(ids))
    return [message_id for message_id, outcome in outcomes if outcome != "gone"]


def dead_ids(admin):
    """Newest first."""
    return [each.decode() for each in admin.call(("ZREVRANGE", admin.keys.prefix + "dead", 0, -1))]
