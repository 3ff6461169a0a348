"""The limits on every call, against servers of our own on loopback."""

import asyncio
import gzip
import ssl

import pytest
from aiohttp import web

from temporal_rollouts.activities.providers import http as module
from temporal_rollouts.activities.providers.http import MOST_BYTES, connect
from temporal_rollouts.activities.providers.provider import NoReading, Reply
from temporal_rollouts.activities.providers.replies import json_of
from temporal_rollouts.sandbox.commands import reserved_port
from temporal_rollouts.sandbox.identity import Identity
from tests.support.providers import serving
from tests.support.tls import certify


@pytest.fixture
async def http():
    async with connect() as http:
        yield http


def to(location, status=302):
    return status, "", {"Location": location, "Set-Cookie": "seen=1"}


async def trickle(request):
    response = web.StreamResponse()
    await response.prepare(request)
    while True:
        await response.write(b" ")
        await asyncio.sleep(0.01)


async def hang_up(request):
    request.transport.write(b"nonsense\r\n\r\n")
    request.transport.close()
    return web.Response()


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b" " * (MOST_BYTES + 1), "larger than 4 MiB"),
        ((200, gzip.compress(b" " * 2 * MOST_BYTES), {"Content-Encoding": "gzip"}), "larger than"),
        (to("/again"), "more than 5 times"),
        (to("ftp://127.0.0.1/"), "must begin with http"),
        (hang_up, "not valid HTTP"),
    ],
    ids=["large", "compressed", "loop", "scheme", "nonsense"],
)
async def test_a_bad_reply_is_named_without_the_login_or_the_query(http, reply, cause):
    async with serving(reply) as server:
        url = server.url.replace("//", "//me:hush@") + "?key=hush"
        with pytest.raises(NoReading, match=cause) as raised:
            await http("GET", url, timeout=10)
    assert "hush" not in str(raised.value)


async def test_the_time_limit_is_capped_and_covers_the_whole_reply(http, monkeypatch):
    monkeypatch.setattr(module, "MOST_SECONDS", 0.1)
    async with serving(trickle) as server:
        with pytest.raises(NoReading, match=r"no whole reply within 0\.1s"):
            await http("GET", server.url, timeout=3600)


async def test_a_server_that_is_down_is_named(http):
    with reserved_port() as port, pytest.raises(NoReading, match=f"{port}: cannot connect"):
        await http("GET", f"http://127.0.0.1:{port}", timeout=5)


async def test_credentials_stay_with_their_origin(http):
    headers = {"Authorization": "Bearer t", "X-Key": "k", "Accept": "text/plain"}
    async with serving("there") as other, serving(to("/b"), to(other.url, 307)) as first:
        assert await http("GET", first.url, headers=headers, timeout=5) == (200, b"there")
        with pytest.raises(NoReading, match="not sent the body"):
            await http("POST", first.url, body=b"secret", timeout=5)
    assert first.asked[1].headers["X-Key"] == "k"
    assert "Cookie" not in first.asked[1].headers
    [there] = other.asked
    assert [name for name in headers if name in there.headers] == ["Accept"]


async def test_literals_names_and_redirects_all_go_through_the_guard():
    async with serving("") as barred, connect(lambda host: host == "127.0.0.1") as http:
        by_name = barred.url.replace("127.0.0.1", "localhost")
        async with serving(to(barred.url), to(by_name), host="127.0.0.2") as allowed:
            for url in (barred.url, by_name, allowed.url, allowed.url):
                with pytest.raises(NoReading, match="never called"):
                    await http("GET", url, timeout=5)
    assert (len(allowed.asked), barred.asked) == (2, [])


async def test_a_proxy_is_used(http, monkeypatch):
    async with serving("relayed") as proxy, serving("direct") as server:
        monkeypatch.setattr(module, "proxy_for", lambda url, environ: proxy.url)
        assert (await http("GET", server.url, timeout=5)).body == b"relayed"


async def test_certificates_are_checked_unless_insecure(http, tmp_path):
    identity = Identity.kept_in(tmp_path / "certs")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(identity.certificate, identity.key)
    async with serving("hello", tls=tls) as server:
        with pytest.raises(NoReading, match="certificate verify failed"):
            await http("GET", server.url, timeout=5)
        assert (await http("GET", server.url, timeout=5, insecure=True)).body == b"hello"


async def test_a_private_authority_that_go_would_trust_is_trusted(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", certify(tmp_path, "office", signs=True)[0])
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(*certify(tmp_path, "server", "office"))
    async with serving("hello", host="localhost", tls=tls) as server, connect() as http:
        assert (await http("GET", server.url, timeout=5)).body == b"hello"


def test_an_excerpt_is_one_line_of_whole_words():
    with pytest.raises(NoReading, match=r"code: 503: no such \.\.\.$"):
        json_of(Reply(503, b"no\nsuch " + b"x" * 300))
