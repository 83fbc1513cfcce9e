import json

from supervisor.console.routing import LONGEST_TEXT, PAGE_SIZE
from tests.support import wait_until
from workers import Queue
from workers.broker.keys import keys_of

ORDER = "/api/order/chosen"


def queue(http):
    return http.get("/api/fleet").json()["queues"][0]


def purge_of(http, letter, **options):
    """The order that the page would send for a dead letter."""
    shown = http.get("/api/letter", params={"queue": "orders", "id": letter}, **options).json()
    return {
        "queue": "orders",
        "kind": "dead",
        "action": "purge",
        "stamps": {letter: shown["stamp"]},
    }


def test_every_path_needs_the_password(console, park):
    (letter,) = park(b"secret")
    http = console("--allow-host", "queues.example", web_password="hunter2")
    order = purge_of(http, letter, auth=("me", "hunter2"))

    for path in (
        "/",
        "/main.js",
        "/api/fleet",
        f"/api/letter?queue=orders&id={letter}",
        "/nowhere",
    ):
        refused = http.get(path, auth=("me", "hunter3"))
        assert refused.status_code == 401
        assert refused.headers["www-authenticate"].startswith("Basic")
    assert http.post(ORDER, json=order).status_code == 401
    assert "<h1>The password is" in http.get("/", headers={"accept": "text/html"}).text

    http.auth, http.headers["host"] = ("me", "hunter2"), "queues.example"
    assert queue(http)["dead"] == 1
    assert "hunter2" not in http.replica.log


def test_without_a_password_all_but_the_page_needs_this_runs_token(console, park):
    (letter,) = park(b"secret")
    http, other = console(), console()
    order = purge_of(http, letter)

    for headers in ({"authorization": ""}, other.headers):
        for path in ("/api/fleet", f"/api/payload?queue=orders&kind=dead&id={letter}", "/nowhere"):
            assert http.get(path, headers=headers).status_code == 401
        assert http.post(ORDER, json=order, headers=headers).status_code == 401
        for path in ("/", "/main.js"):
            served = http.get(path, headers=headers)
            assert served.status_code == 200 and http.token not in served.text

    assert queue(http)["dead"] == 1
    assert http.replica.log.count(http.token) == 1


def test_refused_actions_change_nothing(console, park):
    (letter,) = park(b"kept")
    http = console()
    order = purge_of(http, letter)

    def purge(body=None, **headers):
        headers = {"content-type": "application/json"} | headers
        content = body or json.dumps(order)
        return http.post(ORDER, content=content, headers=headers).status_code

    assert purge(host="other.example") == 403
    assert purge(origin="http://other.example") == 403
    assert purge(**{"sec-fetch-site": "cross-site"}) == 403
    assert purge(**{"content-type": "text/plain"}) == 415
    wrong = [json.dumps(order | each) for each in ({"stamps": "1-0"}, {"action": "park"})]
    for bad in ("{", "[]", '{"queue": "orders"}', *wrong, "[" * 9999):
        assert purge(bad) == 400
    assert purge(json.dumps(order | {"queue": "other"})) == 404
    assert purge(json.dumps(order) + " " * 100_000) == 413
    assert purge(json.dumps(order | {"stamps": {}})) == 200
    assert http.get(ORDER, params=order).is_client_error
    assert http.get("/api/results", params={"search": "any", "page": "x"}).status_code == 400
    assert "--allow-host" in http.get("/api/fleet", headers={"host": "other.example"}).text
    headers = http.get("/").headers
    assert "frame-ancestors 'none'" in headers["content-security-policy"]
    assert (headers["x-content-type-options"], headers["x-frame-options"]) == ("nosniff", "DENY")
    assert queue(http)["dead"] == 1
    assert purge() == 200
    assert queue(http)["dead"] == 0
    assert "Traceback" not in http.replica.log


def test_a_large_binary_payload_is_cut_on_the_page_and_whole_in_the_download(console, park):
    payload = b"\xff\x00" + b"x" * 1_000_000
    letter = {"queue": "orders", "kind": "dead", "id": park(payload)[0]}
    http = console()

    shown = http.get("/api/letter", params=letter).json()
    assert shown["data"] == "\\xff\x00" + "x" * (LONGEST_TEXT - 2)
    assert (shown["size"], shown["is_whole"]) == (len(payload), False)
    download = http.get("/api/payload", params=letter)
    assert download.content == payload
    name = f"orders-{letter['id']}.bin"
    assert download.headers["content-disposition"] == f'attachment; filename="{name}"'


def test_a_page_of_10_000_dead_letters_reads_only_that_page(console, park, client):
    (original,) = park(b"one of many")
    prefix = keys_of("orders").prefix
    ids = [f"copy-{number}" for number in range(9999)]
    client.zadd(prefix + "dead", {each: at for at, each in enumerate(ids)})
    for part in (prefix + "dead:fields", prefix + "dead:notes"):
        client.eval(
            "local letter = redis.call('HGET', KEYS[1], ARGV[1]) "
            "for n = 0, 9998 do redis.call('HSET', KEYS[1], 'copy-' .. n, letter) end",
            *(1, part, original),
        )
    http = console("orders")
    search = http.post("/api/search", json={"queue": "orders", "kind": "dead"}).json()
    wait_until(
        lambda: http.get("/api/results", params=search | {"advance": 1}).json()["is_complete"]
    )

    before = client.info("stats")
    last = http.get("/api/results", params=search | {"page": 10**9}).json()
    assert queue(http)["dead"] == 10_000
    after = client.info("stats")

    assert (last["page"], last["total"]) == (200, 10_000)
    assert [letter["id"] for letter in last["rows"]] == ids[:PAGE_SIZE][::-1]
    assert after["total_commands_processed"] - before["total_commands_processed"] < 500
    assert after["total_net_output_bytes"] - before["total_net_output_bytes"] < 200_000


def test_it_finds_a_queue_and_agrees_with_status(console, fleet, redis_url):
    orders = Queue("orders", int)
    orders.enqueue_many([1, 2])
    orders.enqueue(3, delay="1h")

    shown = queue(console())
    printed = json.loads(fleet.run("status", "--json").stdout)["queues"]["orders"]

    assert (shown["ready"], shown["delayed"], shown["state"]) == (2, 1, "no workers")
    del printed["oldest_ready_age"]
    assert printed.items() <= shown.items()
