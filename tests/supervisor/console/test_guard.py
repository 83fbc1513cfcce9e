import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.console.guard import Guard

OPEN = Guard(None, "t0ken", ("Queues.Example:443", "*.apps.example", "https://pasted.example/"))
LOCKED = Guard("pä:ss", None)
ACTION = {
    "host": "localhost:8080",
    "content-type": "application/json",
    "authorization": "Bearer t0ken",
}
header_text = st.text(st.characters(max_codepoint=255))


def status(guard, method="GET", **headers):
    headers = ACTION | {name.replace("_", "-"): value for name, value in headers.items()}
    refusal = guard.refusal(method, headers, local="192.0.2.7")
    return refusal.status if refusal else 200


def basic(credentials):
    return f"Basic {base64.b64encode(credentials.encode()).decode()}"


@pytest.mark.parametrize(
    "host",
    [
        *("localhost", "LOCALHOST.:80", "127.0.0.1:1", "[::1]:8080", "192.0.2.7:8080"),
        *("queues.example", "one.apps.example", "pasted.example"),
    ],
)
def test_its_own_names_are_answered(host):
    assert status(OPEN, host=host) == 200


@pytest.mark.parametrize(
    "host",
    [
        *("", "other.example", "localhost.other.example", "127.0.0.1.other.example", "192.0.2.8"),
        *("other.example@localhost", "[::1", "apps.example", "queues.example.other.example"),
    ],
)
def test_other_names_are_refused_even_with_the_password(host):
    assert status(OPEN, host=host) == 403
    assert status(LOCKED, host=host, authorization=basic(":pä:ss")) == 403


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, 200),
        ({"origin": "http://localhost:8080"}, 200),
        ({"origin": "https://proxy.example", "sec_fetch_site": "same-origin"}, 200),
        ({"content_type": "Application/JSON; charset=utf-8"}, 200),
        ({"origin": "http://localhost:9"}, 403),
        ({"origin": "null"}, 403),
        ({"sec_fetch_site": "same-site"}, 403),
        ({"sec_fetch_site": "cross-site"}, 403),
        ({"content_type": "text/plain; application/json"}, 415),
        ({"content_type": "application/x-www-form-urlencoded"}, 415),
    ],
)
def test_actions_come_from_the_page_or_a_script(headers, expected):
    assert status(OPEN, "POST", **headers) == expected


def test_a_link_from_another_site_opens_the_page():
    assert status(OPEN, sec_fetch_site="cross-site") == 200


def test_the_password_admits_any_user_and_nothing_near_it_does():
    assert status(LOCKED, authorization=basic("anyone:pä:ss")) == 200
    for wrong in (":pä", ":pä:ss ", "pä:ss", ":"):
        assert status(LOCKED, authorization=basic(wrong)) == 401


def test_without_a_password_only_the_token_admits():
    for wrong in ("", "Bearer ", "Bearer t0ke", "Bearer t0ken0", basic(":t0ken"), "Bearer é"):
        assert status(OPEN, authorization=wrong) == status(OPEN, "POST", authorization=wrong) == 401
    assert status(Guard(None, None), authorization="Bearer None") == 401
    assert status(Guard("secret", "t0ken")) == 401


@given(host=header_text, authorization=header_text)
def test_garbled_headers_are_refused_without_a_raise(host, authorization):
    assert status(LOCKED, host=host, authorization=authorization) in (401, 403)
    assert status(LOCKED, authorization=f"Basic {authorization}") == 401
