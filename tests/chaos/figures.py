"""What a run did, in numbers. They show whether the rules were put to the test."""

from collections import Counter

from tests.chaos import flow_rules, terms
from tests.chaos.checker import overlaps, repeats


def figures(history):
    faults = Counter(event["kind"] for event in history.events["fault"])
    kinds = Counter(message.kind for message in history.accepted.values())
    running = sum(
        any(run.start < cancel["at"] < (run.end or 0) for run in history.runs.get(name, ()))
        for name, cancel in history.cancelled.items()
    )
    parked = Counter(letter["kind"] in terms.TO_BE_PARKED for letter in history.parked.values())
    lost = {event["replica"]: event["lost"] for event in history.events["metrics"]}
    return {
        "messages accepted": len(history.accepted),
        **{f"  {kind}": count for kind, count in sorted(kinds.items())},
        "enqueues of unknown fate": len(history.unsure),
        "follow-ups and ticks": sum(r[0].queue == terms.RECEIPTS for r in history.runs.values()),
        "handler runs": sum(map(len, history.runs.values())),
        "faults": faults.total(),
        **{f"  {kind}": count for kind, count in sorted(faults.items())},
        "unplanned stalls of the machine": len(history.unplanned_stalls()),
        "runs repeated after a fault": len(list(repeats(history))),
        "overlapping runs": len(list(overlaps(history))),
        "leases counted as lost": int(sum(lost.values())),
        "tasks": len(history.outcomes),
        "results": sum(bool(outcome["result"]) for outcome in history.outcomes.values()),
        "cancels of waiting tasks": len(history.cancelled) - running,
        "cancels of running tasks": running,
        "cancels that came too late": len(history.events["cancel"]) - len(history.cancelled),
        "handlers stopped by force": len(history.events["forced"]),
        "soft timeouts": sum(
            run.queue in terms.WITH_SOFT_TIMEOUT and run.failed for run in history.all_runs()
        ),
        "timeouts that waited for a neighbour": sum(
            run.kind == "overdue"
            and run.queue == terms.TIMED
            and bool(run.end)
            and history.last_needed_at(run) > run.start + terms.TIMEOUT + 1
            for run in history.all_runs()
        ),
        **_of_flows(history),
        "paced messages given back": len(history.events["given back"]),
        "renewals seen": len(history.events["renewal"]),
        "raises of the gate": len(history.events["gate raised"]),
        "threads broken": len(history.events["sabotage"]),
        "letters sent back": sum(order["retried"] for order in history.events["order"]),
        "workers seen": len(history.events["worker"]),
        "MiB in the largest worker": max(e["memory"] for e in history.events["worker"]) >> 20,
        "parked as planned": parked[True],
        "parked by repeated kills": parked[False],
    }


def _of_flows(history):
    ordered = [run for run in history.all_runs() if run.queue == terms.ORDERED]
    verdicts = Counter(run.verdict for run in ordered)
    callbacks = Counter(runs[0].kind for runs in history.runs.values())
    stepped = [run for run in history.all_runs() if run.kind == "stepped"]
    began, returned = history.events["step began"], history.events["step returned"]
    return {
        "ordered messages": sum(m.queue == terms.ORDERED for m in history.accepted.values()),
        "partitions": len({run.partition for run in ordered}),
        "ordered runs that raised": verdicts["raise"],
        "ordered runs that timed out": verdicts["timeout"],
        "ordered runs overtaken": len(list(flow_rules.overtakings(history))),
        "joins": len(flow_rules.joins(history)),
        **{f"joins that called {kind}": callbacks[kind] for kind in terms.CALLBACKS},
        "stepped runs given back in a drain": sum(run.verdict == "Draining" for run in stepped),
        "stepped runs that lost their lease": sum(r.verdict == "LeaseLostError" for r in stepped),
        "steps run": len(began),
        "steps repeated": len(began) - len({(step["name"], step["step"]) for step in began}),
        "steps replayed": sum(step["value"] != step["delivery"] for step in returned),
    }
