import sys


def test_webhooks_arrive_in_order_past_an_outage_and_a_429(fleet):
    replica = fleet.start("--app", "examples.webhooks")
    tenants = fleet.launch([sys.executable, "-m", "examples.webhooks"])
    assert tenants.wait() == 0

    answers = {}
    for tenant, _, status, _, _, number in map(str.split, tenants.log.splitlines()):
        answers.setdefault(tenant, []).append((int(number), int(status)))
    in_order = [(number, 204) for number in range(1, 6)]
    assert answers.pop("throttled") == [(1, 204), (2, 429), *in_order[1:]]
    assert list(answers.values()) == [in_order] * 9
    assert list(answers)[-1] == "down"
    assert "Connection refused" in replica.log
    assert replica.stop() == 0
