"""Carries out an order of `messages` or `dead`, and says what came of it."""

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator

from supervisor.commands import listing
from supervisor.commands.terminal import Progress, say, show, show_json
from supervisor.reports.lists import Filter, Lister
from supervisor.reports.progress import carry_out
from supervisor.reports.search import Search
from supervisor.reports.stakes import Stakes
from workers.broker.inspect.listing import Outcome
from workers.core.text import counted

Steps = Iterable[tuple[str, Outcome]]

_WHY_DROPPED = "a newer message with the same debounce key runs instead"
# Each reads well after "it is", and after "they are".
_LEFT_ALONE: dict[Outcome, str] = {
    "running": "running, which only `messages cancel` reaches",
    "ready": "due already, and waiting for a worker or a limit",
    "cancelled": "cancelled already",
    "changed": "no longer failing in the way that was found",
    "successor": "waiting for a running message with the same debounce key",
    "call": "owed to an on_end, which has yet to hear of an ending",
    "gone": "no longer there",
}
_PARKED_ANEW = "parked anew since the search"


def give(args: argparse.Namespace, lister: Lister, action: str) -> int:
    """For the ids that the arguments name, or all that match. Returns the exit status."""
    if ids := listing.chosen_ids(args, lister):
        _warn(Stakes(lister.read(ids, whole=False)), action)
        return report(args, lister, lister.act(action, dict.fromkeys(ids)))
    search = searched(lister, listing.filter_of(args), action)
    return report(args, lister, _on_matches(search, action))


def searched(lister: Lister, wanted: Filter, action: str) -> Search:
    """The search ends before the first change, so what arrives during a long order is not hit."""
    search = Search(lister, wanted)
    listing.complete(search)
    _warn(search.stakes, action)
    return search


def _on_matches(search: Search, action: str) -> Steps:
    with Progress(f"{{:,}} of {search.total:,}") as progress:
        for done, step in enumerate(search.act(action, 0, search.total)):
            progress.update(done)
            yield step


def _warn(stakes: Stakes, action: str) -> None:
    for warning in stakes.warnings(action):
        say(f"warning: {warning}")


def report(args: argparse.Namespace, lister: Lister, steps: Steps) -> int:
    """Carry out the steps, say what came of them, and return the exit status."""
    verb, counts = lister.VERBS[args.action], Counter[Outcome]()
    done = carry_out(_tallied(args, lister, steps, counts), verb)["done"]
    if args.json:
        also: Outcome = "dropped" if args.action == "retry" else "stopping"
        further: dict[str, int] = {also: counts[also]} if args.action in ("retry", "cancel") else {}
        skipped = {outcome: counts[outcome] for outcome in _LEFT_ALONE}
        show_json({"queue": args.key, verb.replace(" ", "_"): done, **further, "skipped": skipped})
    else:
        show(f"{verb} {counted(done, lister.NOUN)} of {args.key}")
        if counts["dropped"]:
            show(f"dropped {counts['dropped']:,}: {_WHY_DROPPED}")
        if counts["stopping"]:
            show(_still_running(counts["stopping"], is_forced=args.force))
    if args.ids:
        return 2 if counts["gone"] else 1 if done + counts["ready"] < counts.total() else 0
    if args.cause and not counts.total():
        say(f"--cause takes a whole cause, as `{args.command} causes {args.key}` shows it")
    for outcome in filter(counts.__getitem__, _LEFT_ALONE):
        they_are = "it is" if counts[outcome] == 1 else "they are"
        share = f"{counts[outcome]:,} of the {counts.total():,} found"
        say(f"skipped {share}: {they_are} {_why(args, outcome)}")
    return 0


def _still_running(count: int, *, is_forced: bool) -> str:
    if is_forced:
        return f"{count:,} had started, and will be stopped"
    return f"{count:,} had started: a sync handler runs on to its end, unless you add --force"


def _why(args: argparse.Namespace, outcome: Outcome) -> str:
    return _PARKED_ANEW if (args.command, outcome) == ("dead", "changed") else _LEFT_ALONE[outcome]


def _tallied(
    args: argparse.Namespace, lister: Lister, steps: Steps, counts: Counter[Outcome]
) -> Iterator[tuple[str, Outcome]]:
    """Adds each to the `counts`, and explains the exceptions among the ids that were named."""
    for message_id, outcome in steps:
        counts[outcome] += 1
        if args.ids and outcome == "gone":
            say(f"error: {listing.unknown(args, lister, message_id)}")
        elif args.ids and outcome == "dropped":
            say(f"dropped {message_id}: {_WHY_DROPPED}")
        elif args.ids and outcome in _LEFT_ALONE:
            say(f"skipped {message_id}: it is {_why(args, outcome)}")
        yield message_id, "done" if outcome == "stopping" else outcome
