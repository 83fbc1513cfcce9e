from contextlib import closing

import pytest

from tests.faults.scenes import dead_letters
from tests.support import wait_until
from tests.support.servers import cluster_port
from tests.support.topologies import catch_up, tell
from tests.workers.redis.front import Front
from tests.workers.redis.pools import outcomes
from workers import ConfigurationError, Join, Queue, RedisUnavailableError, Worker
from workers.broker.keys import keys_of
from workers.broker.server.facts import find_queue_keys
from workers.redis.address import parse_address
from workers.redis.connection import Connection


def url_of(*servers):
    return "redis+cluster://" + ",".join(f"127.0.0.1:{server.port}" for server in servers)


def accepted_by(*clients):
    return sum(client.info("stats")["total_connections_received"] for client in clients)


def test_a_dead_master_is_an_outage_until_it_is_replaced(fleet, cluster):
    owner, *others = cluster.split("q")
    standby = cluster.add_replica(owner)
    queue = Queue("q", int, url=url_of(others[0]))
    queue.length()
    clients = [server.client() for server in (*others, standby)]
    owner.kill()

    before = accepted_by(*clients)
    with pytest.raises(RedisUnavailableError, match=f"{owner.port}, does not answer"):
        queue.enqueue(1)
    assert accepted_by(*clients) - before == 1

    fleet.write_app('Queue("q", int).consumer()(lambda message: record("done", n=message))')
    replica = fleet.start(redis_url=url_of(others[0]))
    replica.wait_for_log("has not been replaced yet")
    tell(standby, "FAILOVER", "TAKEOVER")
    wait_until(lambda: all(b"%d" % owner.port not in ports_of(server) for server in others))
    queue.enqueue(2)

    assert [each.n for each in fleet.wait_for("done")] == [2]
    assert replica.running


def ports_of(server):
    return [b"%d" % master[1] for _, _, master, *_ in tell(server, "SLOTS")]


def test_a_seed_that_has_left_the_cluster_is_passed_over(cluster):
    owner, other, _ = cluster.split("q")
    removed = cluster.add_node()
    learned = Queue("q", int, url=url_of(removed))
    learned.enqueue(1)
    name = tell(removed, "MYID")
    for master in cluster.masters:
        wait_until(lambda master=master: name in tell(master, "NODES"))
        tell(master, "FORGET", name)
    tell(removed, "RESET", "HARD")
    owner.client().client_kill_filter(_type="normal")

    learned.enqueue(2)
    Queue("q", int, url=url_of(removed, other)).enqueue(3)

    assert owner.client().xlen("q") == 3
    assert find_queue_keys(parse_address(url_of(removed, owner))) == ["q"]


def test_queues_are_found_on_every_master_and_a_plain_url_is_told_the_scheme(cluster):
    _, other, _ = cluster.split("q")
    keys = sorted(["q", *(f"queue-{number}" for number in range(9))])
    for key in keys:
        Queue(key, int, url=url_of(other)).enqueue(1)

    assert all(master.client().dbsize() for master in cluster.masters)
    assert find_queue_keys(parse_address(url_of(other))) == keys
    with pytest.raises(ConfigurationError, match=r"begin the URL with redis\+cluster://"):
        Queue("q", int, url=other.url).enqueue(1)


def test_a_cluster_that_is_down_is_asked_once_more_and_no_further(cluster):
    queue = Queue("q", int, url=url_of(*cluster.masters))
    queue.length()
    clients = [server.client() for server in cluster.masters]
    for server in cluster.masters:
        tell(server, "DELSLOTS", 0)
    wait_until(lambda: all(b"state:fail" in tell(each, "INFO") for each in cluster.masters))

    before = accepted_by(*clients)
    with pytest.raises(RedisUnavailableError, match="CLUSTERDOWN"):
        queue.enqueue(1)

    assert accepted_by(*clients) - before == 1


def test_awaited_enqueues_follow_a_slot_that_has_moved(cluster):
    owner, heir, _ = cluster.split("q")
    queue = Queue("q", int, url=url_of(owner))
    queue.length()
    for master in sorted(cluster.masters, key=lambda master: master is not heir):
        tell(master, "SETSLOT", keys_of("q").slot, "NODE", tell(heir, "MYID"))
    tell(heir, "BUMPEPOCH")

    ids = outcomes(map(queue.aenqueue, range(50)))

    assert sorted(entry.decode() for entry, _ in heir.client().xrange("q")) == sorted(ids)


def test_behind_one_address_a_queue_on_another_shard_is_blamed_on_its_slot(cluster):
    url = cluster.split("q")[0].url
    assert cluster.split("far")[0].url != url
    queue, far = Queue("q", int, url=url), Queue("far", int, url=url)
    queue.consumer(max_attempts=1)(lambda number, lease: lease.enqueue_on_ack(far, number))
    queue.enqueue(1)

    with Worker(queue):
        (letter,) = wait_until(lambda: dead_letters(url))

    assert "far is not in the hash slot of q: give the queues one hash tag" in letter.error
    with pytest.raises(ConfigurationError, match="different hash slots: give their keys one hash"):
        Join([queue.prepare(2)], then=far.prepare(3)).enqueue()


def test_the_eviction_policy_is_that_of_the_queues_own_master(fleet, cluster):
    owner, other, _ = cluster.split("q")
    owner.client().config_set("maxmemory", "1gb")
    owner.client().config_set("maxmemory-policy", "allkeys-lru")
    fleet.write_app('Queue("q", int).consumer()(print)')

    for arguments in ["--burst"], ["enqueue", "q", "1"], ["doctor"]:
        ended = fleet.run(*arguments, redis_url=url_of(other))
        assert ended.returncode
        assert "allkeys-lru can drop whole queues" in ended.stdout + ended.stderr


def test_a_master_that_is_loading_is_left_for_its_replacement(cluster):
    owner, *others = cluster.split("q")
    standby = cluster.add_replica(owner)
    queue = Queue("q", int, url=url_of(others[0]))
    queue.enqueue(1)
    catch_up(owner)
    with closing(Front(owner.port)) as front:
        # Reached through its front, it stays as it was: it never hears of its replacement.
        connection = Connection(parse_address(f"{url_of(front)},127.0.0.1:{standby.port}"), "test")
        with closing(connection):
            connection.call(("XLEN", "q"))
            front.refuse = lambda _: "LOADING Redis is loading the dataset in memory"
            tell(standby, "FAILOVER", "TAKEOVER")
            wait_until(lambda: all(b"%d" % standby.port in ports_of(each) for each in others))

            connection.call(("XADD", "q", "*", "data", 2))

    assert standby.client().xlen("q") == 2


@pytest.mark.parametrize("endpoint", ["unknown-endpoint", "hostname"])
def test_a_node_that_announces_no_host_is_reached_at_the_urls(start_redis, endpoint):
    server = start_redis("--cluster-enabled", "yes", port=cluster_port())
    if server.client().info()["redis_version"].startswith("6."):
        pytest.skip("needs Redis 7")
    server.client().config_set("cluster-preferred-endpoint-type", endpoint)
    tell(server, "ADDSLOTSRANGE", 0, 16383)
    wait_until(lambda: b"state:ok" in tell(server, "INFO"))

    Queue("q", int, url=url_of(server)).enqueue(1)

    assert find_queue_keys(parse_address(url_of(server))) == ["q"]


def test_a_user_that_may_not_list_the_nodes_follows_redirects(cluster):
    owner, other, _ = cluster.split("q")
    for master in cluster.masters:
        master.client().execute_command("ACL", "SETUSER", "default", "-cluster")

    Queue("q", int, url=url_of(other)).enqueue(1)

    assert owner.client().xlen("q") == 1
    with pytest.raises(ConfigurationError, match="does not allow this user"):
        find_queue_keys(parse_address(url_of(other)))


def test_a_node_that_hangs_is_passed_over_without_the_full_wait(cluster):
    owner, hung, _ = cluster.split("q")
    connection = Connection(parse_address(url_of(hung, owner)), "test", timeout=3600)

    with hung.frozen(), closing(connection):
        assert connection.call(("BLPOP", "q", 0.6)) is None
