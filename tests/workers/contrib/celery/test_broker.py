"""Every way in which Celery names a Redis."""

import ssl

import pytest
from celery import Celery

from workers.contrib.celery.broker import Broker
from workers.redis.address import parse_address

_SENTINEL = {"master_name": "main", "sentinel_kwargs": {"password": "s"}}


@pytest.mark.parametrize(
    ("given", "settings", "url"),
    [
        ("redis://", {}, "redis://localhost:6379/0"),
        ("redis://me:p%40ss@[::1]:7000/3", {}, "redis://me:p%40ss@[::1]:7000/3"),
        ("rediss://host?ssl_cert_reqs=CERT_NONE", {}, "rediss://host:6379/0?ssl_cert_reqs=none"),
        (
            "redis://host",
            {"broker_use_ssl": {"ssl_cert_reqs": ssl.CERT_REQUIRED}},
            "rediss://host:6379/0?ssl_cert_reqs=required",
        ),
        ("redis+socket:///run/r.sock", {}, "unix:///run/r.sock?db=0"),
        ("redis+socket://:pw@/run/r.sock?virtual_host=2", {}, "unix://:pw@/run/r.sock?db=2"),
        (
            "sentinel://:pw@a:26379/1;sentinel://:pw@b:26380/1",
            {"broker_transport_options": _SENTINEL},
            "redis+sentinel://:pw@a:26379,b:26380/main/1?sentinel_password=s",
        ),
    ],
)
def test_it_becomes_a_url_of_ours(given, settings, url):
    with Celery(broker=given, set_as_current=False) as app:
        app.conf.update(settings)

        assert Broker(app).url == url
    assert parse_address(url)
