"""Etude's server on loopback, in a thread."""

import threading
from contextlib import contextmanager

import httpx2
from selectolax.lexbor import LexborHTMLParser

from etude.web.app import Listener, create_app
from etude.web.guards import Access


def serving(*routers, keys=(), **options):
    return listening(create_app(routers, Access(keys), **options))


@contextmanager
def listening(app):
    """Yields a client for the app. Its `url` is the server's address. A viewer's has the token, and a `link`."""
    listener = Listener("127.0.0.1", 0, Access())
    thread = threading.Thread(target=listener.serve, args=(app,), daemon=True)
    thread.start()
    with httpx2.Client(base_url=listener.url, trust_env=False, timeout=120) as client:
        client.url = listener.url
        if access := getattr(app.state, "access", None):
            client.link, client.headers["authorization"] = access.link(listener.url), f"Bearer {access.token}"
        client.get("/health")  # returns once the server runs
        try:
            yield client
        finally:
            listener.stop()  # uvicorn takes a fifth of a second to end, which no test waits for


def read(client, path, **query):
    response = client.get(path, params=query or None, follow_redirects=True)
    assert response.status_code == 200, response.text
    return LexborHTMLParser(response.text)


def texts(page, selector):
    return [" ".join(node.text().split()) for node in page.css(selector)]


def crawl(client):
    """Every page that links lead to."""
    seen, waiting = {}, ["/"]
    while waiting:
        if (path := waiting.pop().partition("#")[0]) not in seen:
            seen[path] = read(client, path)
            waiting += [link.attributes["href"] for link in seen[path].css("a[href]")]
    return seen
