"""Passwords, links, sessions and their cookies."""

import random
import uuid

import pytest

from tests.support.accounts import PASSWORD, Person
from tests.support.federation import data, failure, in_parallel
from tests.support.servers import sql
from tests.support.visitor import Visitor


@pytest.fixture
def visitor(stack):
    """Make a visitor. All of one test's have one address, as a proxy on loopback reports it."""
    address = {"x-forwarded-for": f"127.{'.'.join(str(b) for b in random.randbytes(3))}"}
    return lambda **headers: Visitor(stack.access.url, **address | headers)


@pytest.fixture
def person(stack):
    return Person(stack.access).set_password()


def test_the_cookie_is_safe_and_ends_with_the_sign_out(visitor, person):
    browser, thief = visitor(), visitor()
    cookie = browser.try_password(f" {person.name.upper()}").headers["set-cookie"].lower()
    assert {"httponly", "samesite=lax", "max-age=43200"} <= set(cookie.split("; "))
    thief.http.cookies.update(browser.http.cookies)
    assert thief.is_signed_in()
    data(browser.send("POST", "/sign-out"))
    assert not thief.is_signed_in()

    secure = visitor(**{"x-forwarded-proto": "https"}).try_link(person.link()).headers["set-cookie"]
    assert secure.startswith("__Host-")
    assert "Secure" in secure.split("; ")


def test_a_wrong_name_a_wrong_password_and_no_password_look_alike(visitor, person, stack):
    claims = [(person.name, "wrong"), ("nobody\0", PASSWORD), (Person(stack.access).name, "")]
    answers = [failure(visitor().try_password(*claim), 403) for claim in claims]
    assert answers == [answers[0]] * 3


def test_guessing_is_throttled_across_replicas_and_addresses(visitor, person, stack):
    guessers = [visitor(**{"x-forwarded-for": f"127.9.9.{n}"}) for n in range(14)]
    answers = in_parallel(lambda each: each.try_password(person.name, "guess"), guessers)
    assert sorted(answer.status_code for answer in answers) == [403] * 10 + [429] * 4
    sql(stack, "UPDATE guesses SET expires_at = now() + interval '1 day'")
    throttled = visitor().try_password(person.name)
    assert "try again in" in failure(throttled, 429)["error"]
    assert 80_000 < int(throttled.headers["Retry-After"]) <= 86_400
    assert visitor().enter(person).is_signed_in()

    sql(stack, "UPDATE guesses SET expires_at = now()")
    data(visitor().try_password(person.name))


def test_one_address_cannot_try_every_name(visitor, person, stack):
    guesser = visitor()
    failure(guesser.try_password(uuid.uuid4().hex), 403)
    address = f"address {guesser.http.headers['x-forwarded-for']}".encode()
    sql(stack, "UPDATE guesses SET count = 99 WHERE source = sha256($1)", address)
    for _ in range(2):  # A right password costs the address nothing.
        data(guesser.try_password(person.name))
    failure(guesser.try_password(uuid.uuid4().hex), 403)
    failure(guesser.try_password(uuid.uuid4().hex), 429)


def test_a_link_works_once_and_links_and_sessions_expire(visitor, person, stack):
    replaced, link = person.link(), person.link()
    failure(visitor().try_link(replaced), 403)
    browsers = [visitor() for _ in range(4)]
    answers = in_parallel(lambda each: each.try_link(link).status_code, browsers)
    assert sorted(answers) == [200, 403, 403, 403]

    late = person.link()
    for table in ("sessions", "sign_in_links"):
        sql(stack, f"UPDATE {table} SET expires_at = now() WHERE operator_id = $1", person.id)
    failure(visitor().try_link(late), 403)
    assert not any(each.is_signed_in() for each in browsers)


def test_a_new_password_needs_the_old_and_ends_the_other_sessions(visitor, person):
    browser, other, path = visitor(), visitor().enter(person), f"/api/v1{person.path}/password"
    data(browser.try_password(person.name))
    new = "caf\u00e9 au lait, no sugar"
    failure(browser.send("PUT", path, password=new), 403)
    data(browser.send("POST", "/sign-in/proof", password=PASSWORD))
    data(browser.send("PUT", path, password=new))
    assert (browser.is_signed_in(), other.is_signed_in()) == (True, False)
    data(other.try_password(person.name, "cafe\u0301 au lait, no sugar"))


def test_a_request_from_another_site_is_refused(visitor, person):
    browser, body = visitor().enter(person), {"name": "forged"}
    foreign = [visitor().token(), browser.token() | {"sec-fetch-site": "same-site"}]
    for headers in foreign:
        answer = browser.http.post("/api/v1/trees", json=body, headers=headers)
        assert failure(answer, 403)["code"] == "csrf"
    failure(browser.http.post("/api/v1/trees", json=body), 401)
    failure(browser.http.get("/api/v1/trees"), 401)
    failure(browser.http.post("/sign-out"), 403)
    forced = visitor().http.post("/sign-in", json={"name": person.name, "password": PASSWORD})
    failure(forced, 403)
    asked = browser.http.options("/api/v1/trees", headers={"origin": "https://other.example"})
    assert "access-control-allow-origin" not in asked.headers
    assert data(browser.send("GET", "/api/v1/trees")) == []


def test_signing_in_leads_back_only_to_this_server(visitor):
    browser = visitor().http
    form = browser.get("/audit?type=run", follow_redirects=True)
    assert 'data-then="/audit?type=run"' in form.text
    for wanted in ("//other.example", "/\\other.example", "/\t/other.example", "javascript:1"):
        assert 'data-then="/"' in browser.get("/sign-in", params={"next": wanted}).text
