import json

from supervisor.console.routing import LONGEST_TEXT, PAGE_SIZE
from workers import Queue
from workers.broker.keys import keys_of

PURGE_ALL = {"queue": "orders", "ids": "all"}


def queue(http):
    return http.get("/api/fleet").json()["queues"][0]


def test_every_path_needs_the_password(console, park):
    park(b"secret")
    http = console("--allow-host", "queues.example", web_password="hunter2")

    for path in ("/", "/main.js", "/api/fleet", "/api/dead?queue=orders", "/nowhere"):
        refused = http.get(path, auth=("me", "hunter3"))
        assert refused.status_code == 401
        assert refused.headers["www-authenticate"].startswith("Basic")
    assert http.post("/api/dead/purge", json=PURGE_ALL).status_code == 401
    assert "<h1>The password is" in http.get("/", headers={"accept": "text/html"}).text

    http.auth, http.headers["host"] = ("me", "hunter2"), "queues.example"
    assert queue(http)["dead"] == 1
    assert "hunter2" not in http.replica.log


def test_without_a_password_all_but_the_page_needs_this_runs_token(console, park):
    (letter,) = park(b"secret")
    http, other = console(), console()

    for headers in ({"authorization": ""}, other.headers):
        for path in ("/api/fleet", f"/api/payload?queue=orders&id={letter}", "/nowhere"):
            assert http.get(path, headers=headers).status_code == 401
        assert http.post("/api/dead/purge", json=PURGE_ALL, headers=headers).status_code == 401
        for path in ("/", "/main.js"):
            served = http.get(path, headers=headers)
            assert served.status_code == 200 and http.token not in served.text

    assert queue(http)["dead"] == 1
    assert http.replica.log.count(http.token) == 1


def test_refused_actions_change_nothing(console, park):
    park(b"kept")
    http = console()

    def purge(body=None, **headers):
        headers = {"content-type": "application/json"} | headers
        content = body or json.dumps(PURGE_ALL)
        return http.post("/api/dead/purge", content=content, headers=headers).status_code

    assert purge(host="other.example") == 403
    assert purge(origin="http://other.example") == 403
    assert purge(**{"sec-fetch-site": "cross-site"}) == 403
    assert purge(**{"content-type": "text/plain"}) == 415
    for bad in ("{", "[]", '{"queue": "orders"}', '{"queue": "orders", "ids": "1-0"}', "[" * 9999):
        assert purge(bad) == 400
    assert purge('{"queue": "other", "ids": "all"}') == 404
    assert purge(json.dumps(PURGE_ALL) + " " * 100_000) == 413
    assert purge('{"queue": "orders", "ids": []}') == 200
    assert http.get("/api/dead/purge", params=PURGE_ALL).is_client_error
    assert http.get("/api/dead", params={"queue": "orders", "page": "x"}).status_code == 400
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
    letter = {"queue": "orders", "id": park(payload)[0]}
    http = console()

    shown = http.get("/api/letter", params=letter).json()
    assert shown["data"] == "\\xff\x00" + "x" * (LONGEST_TEXT - 2)
    assert (shown["size"], shown["is_whole"]) == (len(payload), False)
    download = http.get("/api/payload", params=letter)
    assert download.content == payload
    name = f"orders-{letter['id']}.bin"
    assert download.headers["content-disposition"] == f'attachment; filename="{name}"'


def test_a_page_of_100_000_dead_letters_reads_only_that_page(console, park, client):
    (original,) = park(b"one of many")
    prefix = keys_of("orders").prefix
    ids = [f"copy-{number}" for number in range(99_999)]
    client.zadd(prefix + "dead", {each: at for at, each in enumerate(ids)})
    for part in (prefix + "dead:fields", prefix + "dead:notes"):
        client.eval(
            "local letter = redis.call('HGET', KEYS[1], ARGV[1]) "
            "for n = 0, 99998 do redis.call('HSET', KEYS[1], 'copy-' .. n, letter) end",
            *(1, part, original),
        )
    http = console("orders")

    before = client.info("stats")
    last = http.get("/api/dead", params={"queue": "orders", "page": 10**9}).json()
    assert queue(http)["dead"] == 100_000
    after = client.info("stats")

    assert (last["page"], last["total"]) == (2000, 100_000)
    assert [letter["id"] for letter in last["letters"]] == ids[:PAGE_SIZE][::-1]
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
