import inspect
import re
import shutil
import subprocess
import sys
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import redis
import trustme

from tests.support import free_port
from tests.support.proxy import Proxy
from tests.support.topologies import Cluster, start_with_tls
from tests.workers.redis.pools import connect_the_loop, together
from workers import ConfigurationError, Queue, RedisUnavailableError


@pytest.fixture
def certify(tmp_path):
    """`certify(name)` gives a server's options for a certificate by the authority in ca.pem."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    def certify(name):
        file = tmp_path / f"{name}.pem"
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(file)
        return options_for(file, file, tmp_path / "ca.pem")

    return certify


def options_for(certificate, key, authority):
    files = "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", authority
    return *files, "--tls-auth-clients", "no"


def serve(start_redis, *options):
    port = free_port()
    start_with_tls(start_redis, "--tls-port", port, *options)
    return port


def enqueue(url):
    return Queue("q", int, url=url).enqueue(1)


@pytest.mark.parametrize(
    "url",
    [
        "rediss://localhost:{}?ssl_ca_certs=ca.pem",
        "valkeys://localhost:{}?ssl_ca_certs=ca.pem",
        "redis://localhost:{}?ssl=true&ssl_ca_certs=ca.pem",
        "rediss://127.0.0.1:{}?ssl_cert_reqs=CERT_NONE",
        "rediss://127.0.0.1:{}?ssl_ca_certs=ca.pem&ssl_check_hostname=false",
    ],
)
def test_the_ways_to_ask_for_tls(start_redis, certify, url):
    assert enqueue(url.format(serve(start_redis, *certify("localhost"))))


@pytest.mark.parametrize(
    ("query", "fix"),
    [
        ("", "WORKQUEUE_REDIS_TLS_VERIFY"),
        ("?ssl_ca_certs=ca.pem", "use a name that it holds"),
        ("?ssl_ca_certs=missing.pem", "the files that they name"),
        ("?ssl_certfile=ca.pem", "the files that they name"),  # it holds no key
        ("?ssl_ciphers=none-such", "correct the ssl_"),
        ("?ssl_min_version=1", "correct the ssl_"),
    ],
)
def test_a_certificate_that_cannot_be_verified_is_no_outage(start_redis, certify, query, fix):
    port = serve(start_redis, *certify("other.test"))

    with pytest.raises(ConfigurationError, match=fix):
        enqueue(f"rediss://localhost:{port}{query}")


def test_a_handshake_that_is_cut_off_or_garbled_is_an_outage(start_redis, certify):
    port = serve(start_redis, *certify("localhost"))

    for edit in (lambda reply: reply[:20]), (lambda _: b"HTTP/1.1 502 Bad Gateway\r\n"):
        with closing(Proxy(port, edit)) as proxy, pytest.raises(RedisUnavailableError):
            enqueue(f"{proxy.url}?ssl=true&ssl_cert_reqs=none&socket_connect_timeout=0.2")


def test_a_server_may_ask_for_the_clients_certificate(start_redis, certify):
    port = serve(start_redis, *certify("localhost"), "--tls-auth-clients", "yes")

    assert enqueue(f"rediss://localhost:{port}?ssl_ca_certs=ca.pem&ssl_certfile=localhost.pem")


def test_a_redirect_to_an_ip_address_is_verified_by_the_urls_name(start_redis, certify, on_loop):
    def start(name, *options, port):
        tls = "--tls-port", port, "--tls-cluster", "yes", *certify(name)
        server = start_with_tls(start_redis, *options, *tls)
        client = partial(redis.Redis, "127.0.0.1", port, ssl=True, ssl_cert_reqs="none", protocol=2)
        return SimpleNamespace(port=port, client=client, plain=server.client)

    owner, seed, _ = Cluster(partial(start, "localhost")).split("q")
    url = f"rediss+cluster://localhost:{seed.port}"

    enqueue(f"{url}?ssl_ca_certs=ca.pem")
    on_loop(connect_the_loop(f"{url}?ssl_ca_certs=ca.pem"))

    assert owner.client().xlen("q") == 1
    in_use = shutil.copy(certify("other.test")[1], Path("localhost.pem").resolve())
    owner.plain().config_set("tls-cert-file", f"{in_use.parent}/./{in_use.name}")  # reloads it
    with pytest.raises(ConfigurationError, match="use a name that it holds"):
        enqueue(f"{url}/0?ssl_ca_certs=ca.pem")


def test_sentinels_are_asked_over_tls_and_their_certificate_is_checked(
    start_redis, certify, sentinels
):
    master = SimpleNamespace(port=serve(start_redis, *certify("localhost")))
    port, options = free_port(), iter(certify("localhost"))
    lines = [f"{name[2:]} {next(options)}" for name in options]
    sentinels.start(master, f"tls-port {port}", "tls-replication yes", *lines)

    assert enqueue(f"rediss+sentinel://localhost:{port}/main?ssl_ca_certs=ca.pem")
    with pytest.raises(ConfigurationError, match="use a name that it holds"):
        enqueue(f"rediss+sentinel://127.0.0.1:{port}/main?ssl_ca_certs=ca.pem")
    with pytest.raises(ConfigurationError, match="the files that they name"):
        enqueue(f"rediss+sentinel://localhost:{port}/main?ssl_ca_certs=missing.pem")


def test_a_certificate_that_fails_only_the_strict_checks_gets_advice_that_works(start_redis):
    has_flags = "ssl_exclude_verify_flags" in inspect.signature(redis.SSLConnection).parameters
    if not (shutil.which("openssl") and has_flags and sys.version_info >= (3, 13)):
        pytest.skip("needs openssl, redis-py 7 and Python 3.13")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1"
    for rest in (
        "-subj /CN=authority -out ca.pem -keyout ca.key",  # it states no key usage
        "-subj /CN=localhost -out redis.pem -keyout redis.key -CA ca.pem -CAkey ca.key",
    ):
        subprocess.run(f"{request} {rest}".split(), check=True)
    files = (Path(name).resolve() for name in ("redis.pem", "redis.key", "ca.pem"))
    url = f"rediss://localhost:{serve(start_redis, *options_for(*files))}?ssl_ca_certs=ca.pem"

    with pytest.raises(ConfigurationError, match="strict") as caught:
        enqueue(url)

    assert enqueue(url + "&" + re.search(r"add \?(\S+)", str(caught.value))[1])


def test_awaited_enqueues_of_any_size_go_over_tls(start_redis, certify, on_loop):
    port = serve(start_redis, *certify("localhost"))
    url = f"rediss://localhost:{port}?ssl_ca_certs=ca.pem"
    queue = Queue("q", bytes, url=url)
    on_loop(connect_the_loop(url))

    for payload, count in (b"small", 2000), (bytes(1_000_000), 12):
        ids = on_loop(together(map(queue.aenqueue, [payload] * count)))
        assert (set(map(type, ids)), len(set(ids))) == ({str}, count)

    assert queue.length() == 2012


GREEN_PRODUCER = """
from gevent import monkey
monkey.patch_all()
import sys, workers
queue = workers.Queue("q", bytes, url=sys.argv[1])
queue.enqueue(b"small, to open the connection")
queue.enqueue(b"x" * 30_000_000)
"""


@pytest.mark.skipif(not find_spec("gevent"), reason="needs gevent")
def test_a_program_that_gevent_has_patched_can_send_more_than_a_socket_holds(
    start_redis, certify, fleet
):
    url = f"rediss://127.0.0.1:{serve(start_redis, *certify('127.0.0.1'))}?ssl_cert_reqs=none"

    producer = fleet.launch(
        [sys.executable, "-c", GREEN_PRODUCER, url], {"WORKQUEUE_MAX_PAYLOAD_SIZE": "32MiB"}
    )

    assert producer.wait() == 0, producer.log
    assert Queue("q", bytes, url=url).length() == 2
