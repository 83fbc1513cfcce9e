"""Parsing only: nothing here connects."""

from contextlib import suppress
from urllib.parse import quote, unquote, urlencode

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from redis.connection import parse_url

from workers import ConfigurationError
from workers.redis.address import parse_address

NODES = st.tuples(st.sampled_from(["localhost", "127.0.0.1", "::1"]), st.integers(1, 65535))
NETWORK_SCHEMES = st.sampled_from(["redis", "rediss", "redis+cluster", "redis+sentinel"])
SCHEMES = NETWORK_SCHEMES | st.just("unix")


def written(*nodes):
    return ",".join(f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in nodes)


@given(
    st.sampled_from(["redis://host", "redis://host/", "unix:///run/redis"]),
    st.lists(
        st.tuples(st.sampled_from(["username", "password", "client_name"]), st.text("a4%+ &=é"))
        | st.tuples(st.sampled_from(["db", "socket_connect_timeout"]), st.integers(1, 15)),
        unique_by=lambda pair: pair[0],
    ),
)
def test_a_query_means_what_it_means_to_redis_py(base, pairs):
    url = f"{base}?{urlencode(pairs)}"
    ignored = {"host", "connection_class", "client_name"}

    expected = {name: value for name, value in parse_url(url).items() if name not in ignored}

    assert parse_address(url).options == expected


@given(NODES, st.text(min_size=1), st.integers(0, 15), st.booleans())
def test_a_url_gives_back_its_parts(node, password, database, tls):
    scheme = "rediss" if tls else "redis"

    address = parse_address(f"{scheme}://me:{quote(password, '')}@{written(node)}/{database}")

    assert (address.nodes, address.tls) == ((node,), tls)
    assert address.options == {"username": "me", "password": password, "db": database}
    assert str(address) == f"{scheme}://me:***@{written(node)}/{database}"


@given(st.lists(NODES, min_size=1, max_size=3), st.integers(0, 15))
def test_a_sentinel_url_gives_back_every_node(nodes, database):
    address = parse_address(f"redis+sentinel://{written(*nodes)}/main/{database}")

    assert (address.topology, address.service) == ("sentinel", "main")
    assert (list(address.nodes), address.options["db"]) == (nodes, database)


@given(SCHEMES, st.text(":/@?#&=%[], a1", max_size=6), st.sampled_from(["", "/0", "/main/0"]))
def test_no_password_shows_however_badly_it_is_escaped(scheme, noise, path):
    try:
        address = parse_address(f"{scheme}://:secret{noise}secret@localhost:6379{path}")
    except ConfigurationError as error:
        assert "secret" not in str(error)
    else:
        assert "secret" not in f"{address} {address!r}"


@given(SCHEMES, st.text(":/@?#&=%[],.db01", max_size=14) | st.text())
def test_anything_is_an_address_or_refused(scheme, rest):
    with suppress(ConfigurationError):
        assert parse_address(f"{scheme}://{rest}").nodes


@pytest.mark.parametrize(
    "url",
    [
        "localhost:6379",
        "http://localhost",
        "redis://localhost:port",
        "redis://localhost/zero",
        "redis://localhost:1,localhost:2",
        "redis+sentinel://localhost:26379",
        "unix://",
    ],
)
def test_what_is_no_redis_url_is_refused_with_the_forms(url):
    with pytest.raises(ConfigurationError, match="write redis://host:port"):
        parse_address(url)


def test_options_that_would_resend_or_reshape_are_dropped():
    assert parse_address("redis://localhost?protocol=3&retry_on_timeout=true").options == {}
    assert parse_address("redis://localhost?socket_timeout=None&db=1").options == {"db": 1}


@given(NETWORK_SCHEMES, st.sampled_from(["", "me"]), st.text(":/@?#&=%57x", min_size=1, max_size=7))
@example("redis", "", "52073#x")
@example("redis", "", "52073?x")
@example("redis", "me", "52073?x=")
def test_a_password_that_is_not_escaped_is_read_whole_or_refused(scheme, user, password):
    path = "/main" if "sentinel" in scheme else ""
    try:
        address = parse_address(f"{scheme}://{user}:{password}@127.0.0.1:1{path}")
    except ConfigurationError as error:
        assert "percent-encoded" in str(error)
    else:
        assert address.nodes == (("127.0.0.1", 1),)
        assert address.options["password"] == unquote(password)


def test_an_at_sign_may_stand_in_the_querys_credentials():
    address = parse_address("redis://localhost?username=me@work&password=a@b")

    assert address.options == {"username": "me@work", "password": "a@b"}


@pytest.mark.parametrize(
    ("url", "topology", "tls"),
    [
        ("valkey://localhost", "single", False),
        ("valkeys+cluster://localhost", "cluster", True),
        ("redis://localhost?ssl=True", "single", True),
        ("redis://localhost?tls=1", "single", True),
        ("redis://localhost?ssl=false", "single", False),
        ("rediss://localhost?ssl=false", "single", True),
    ],
)
def test_the_spellings_of_other_clients(url, topology, tls):
    address = parse_address(url)

    assert (address.topology, address.tls) == (topology, tls)


@pytest.mark.parametrize(
    ("url", "fix"),
    [
        ("redis://localhost?ssl_cert_reqs=none", "Begin it with rediss://"),
        ("unix:///socket?ssl=true", "or remove them"),
        ("redis://localhost?ssl=maybe", "true or false"),
        ("rediss://localhost?ssl_cert_reqs=never", "none, optional, required"),
        ("rediss://localhost?ssl_cacerts=ca.pem", "ssl_ca_certs"),
        ("redis://localhost?socket_connect_timeout=-1", "positive"),
        ("redis://localhost?virtual_host=3", "Write db in its place"),
        ("unix:///socket?virtual_host=3", "Write db in its place"),
        ("redis://localhost?DB=3", "'DB' that is not known"),
        ("redis://localhost?port=6380", "'port' that is not known"),
        ("redis://localhost?path=/socket", "'path' that is not known"),
        ("redis://localhost?master_name=main", "'master_name' that is not known"),
        ("redis://localhost?sentinel_password=x", "no Sentinel"),
        ("redis://localhost?db=", "'db' with no value"),
        ("rediss://localhost?ssl_ca_certs=", "'ssl_ca_certs' with no value"),
        ("redis://localhost/3?db=4", "'db' two values"),
        ("redis://localhost?db=3&db=4", "'db' two values"),
        ("redis://me@localhost?username=you", "'username' two values"),
        ("redis://:secret@:6379", "a host or a port is empty"),
        ("redis://localhost:/0", "a host or a port is empty"),
        ("redis+cluster://localhost:1,", "a host or a port is empty"),
    ],
)
def test_an_option_that_cannot_work_is_refused_with_the_fix(url, fix):
    with pytest.raises(ConfigurationError, match=fix):
        parse_address(url)


def test_the_rest_of_a_password_is_not_quoted_as_an_unknown_option():
    with pytest.raises(ConfigurationError, match="not known") as caught:
        parse_address("redis://localhost?password=top&secret")

    assert "secret" not in str(caught.value)


def test_an_option_may_repeat_what_the_url_says():
    assert parse_address("redis://me@localhost/3?db=3&username=me").options["db"] == 3
