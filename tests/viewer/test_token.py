import re

import httpx2
import pytest

from etude.viewer.app import viewer_app
from tests.projects import etude
from tests.serving import listening


@pytest.fixture
def visitor():
    """Keeps cookies as a browser does: by host, whatever the port."""
    with httpx2.Client(trust_env=False, timeout=120) as client:
        yield client


def test_every_route_needs_the_token(folder, visitor):
    pair = etude(folder, "pairs", "list")["pairs"][0]["id"]
    app = viewer_app(folder)
    routes = [(method, path) for path, methods in app.openapi()["paths"].items() for method in methods]
    with listening(app) as client:
        for method, path in [*routes, ("get", "/health")]:
            response = visitor.request(method, client.url + re.sub(r"{\w+}", pair, path), data={"status": "rejected"})
            assert (response.status_code, "etude view" in response.text) == (401, True), path
    assert ("post", "/pairs/{pair}") in routes
    assert etude(folder, "pairs", "list", "--status", "rejected")["pairs"] == []


def test_a_wrong_token_opens_nothing(client, visitor):
    cookie = f"etude-{client.base_url.port}"
    for wrong in ("", "é", client.link.partition("=")[2][:-1]):
        assert visitor.get(client.url, params={"token": wrong}).status_code == 401
        for header in ({"cookie": f"{cookie}={wrong}".encode()}, {"authorization": f"Bearer {wrong}".strip().encode()}):
            assert visitor.get(client.url, headers=header).status_code == 401
    assert visitor.get(client.link, headers={"host": "localhost:port"}).status_code == 403


def test_the_token_becomes_a_cookie_and_shows_nowhere_else(client, visitor, capfd):
    token, traded = client.link.partition("=")[2], visitor.get(client.link)
    assert (traded.status_code, traded.headers["location"]) == (303, "/")
    assert {"HttpOnly", "SameSite=lax"} <= set(traded.headers["set-cookie"].split("; "))
    page = visitor.get(client.url)
    assert "Promoted" in page.text
    assert token not in "".join([page.text, traded.text, *capfd.readouterr()])


def test_two_viewers_keep_their_tokens_and_cookies_apart(folder, client, visitor):
    with listening(viewer_app(folder)) as other:
        assert visitor.get(client.link.replace(client.url, other.url)).status_code == 401
        visitor.get(client.link)
        assert visitor.get(other.url).status_code == 401
        visitor.get(other.link)
        assert [visitor.get(one.url).status_code for one in (client, other)] == [200, 200]


def test_the_link_for_a_command_line_works_once(folder, visitor):
    with listening(app := viewer_app(folder)) as client:
        link = app.state.access.single_use_link(client.url)
        assert visitor.get(link, follow_redirects=True).status_code == 200
        visitor.cookies.clear()
        assert visitor.get(link).status_code == 401
