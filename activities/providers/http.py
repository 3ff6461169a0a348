"""The one way that providers call out: within limits, and never to a barred address."""

import asyncio
import os
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from temporal_rollouts.activities.providers import guard
from temporal_rollouts.activities.providers.provider import Http, NoReading, Reply
from temporal_rollouts.activities.providers.proxies import proxy_for

MOST_SECONDS = 120
MOST_BYTES = 4 * 2**20
MOST_REDIRECTS = 5
MARK = "X-Rollouts-Measurement"
"""On every call, whatever the template says, so that a server can turn measurements away."""

_REDIRECTS = (301, 302, 303, 307, 308)
_HARMLESS_HEADERS = ("accept", "user-agent")

type Guard = Callable[[str], bool]


@asynccontextmanager
async def connect(barred: Guard = guard.barred) -> AsyncIterator[Http]:
    tls = ssl.create_default_context()
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # It refuses private CAs that Go's clients take.
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(resolver=_Resolver(barred), limit=0, ssl=tls),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        headers={"User-Agent": "temporal-rollouts"},
    ) as session:
        yield _Client(session, barred)


class _Resolver(aiohttp.ThreadedResolver):
    """Checks the very addresses that are connected to, so a name cannot change in between."""

    def __init__(self, barred: Guard) -> None:
        super().__init__()
        self._barred = barred

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        if any(self._barred(each["host"]) for each in found):
            raise _refusal(host)
        return found


@dataclass(frozen=True)
class _Request:
    method: str
    url: URL
    headers: Mapping[str, str]
    body: bytes | None

    def redirected(self, status: int, location: str) -> _Request:
        url = _checked(self.url.join(URL(location)))
        moved = (
            replace(self, url=url) if status >= 307 else _Request("GET", url, self.headers, None)
        )
        if url.origin() in (self.url.origin(), self.url.origin().with_scheme("https")):
            return moved
        # Any header may hold a credential, and so may the body.
        if moved.body:
            raise NoReading(f"redirected to {url.origin()}, which is not sent the body; call it")
        kept = {k: v for k, v in self.headers.items() if k.lower() in _HARMLESS_HEADERS}
        return replace(moved, headers=kept)


@dataclass(frozen=True)
class _Client:
    session: aiohttp.ClientSession
    barred: Guard

    async def __call__(
        self,
        method: str,
        url: str,
        *,
        timeout: float,
        headers: Mapping[str, str] = {},
        params: Mapping[str, str] = {},
        body: bytes | None = None,
        insecure: bool = False,
    ) -> Reply:
        target = parse_url(url).extend_query(params)
        seconds = min(timeout, MOST_SECONDS)
        try:
            async with asyncio.timeout(seconds):
                return await self._follow(_Request(method, target, headers, body), insecure)
        except TimeoutError:
            cause = f"no whole reply within {seconds:g}s"
        except (aiohttp.ClientError, ValueError) as error:
            cause = _cause(error)
        raise NoReading(f"{method} {target.origin()}: {cause}")

    async def _follow(self, request: _Request, insecure: bool) -> Reply:
        for _ in range(1 + MOST_REDIRECTS):
            if self.barred(host := request.url.raw_host or ""):
                raise _refusal(host)
            if guard.is_temporal(request.method, request.url.raw_path):
                raise NoReading(
                    f"the path at {request.url.origin()} is one of Temporal's HTTP API, which is"
                    " never called; to run an activity, use an activity metric"
                )
            async with self.session.request(
                request.method,
                request.url,
                headers={**request.headers, MARK: "true"},
                data=request.body,
                ssl=not insecure,
                proxy=proxy_for(request.url, os.environ),
                allow_redirects=False,
            ) as response:
                if response.status not in _REDIRECTS or "Location" not in response.headers:
                    return Reply(response.status, await _read(response))
                request = request.redirected(response.status, response.headers["Location"])
        raise NoReading(f"{request.url.origin()} redirected more than {MOST_REDIRECTS} times")


def parse_url(url: str) -> URL:
    try:
        return _checked(URL(url))
    except ValueError:
        raise NoReading("the address is not a valid URL") from None


def _checked(url: URL) -> URL:
    if url.scheme not in ("http", "https") or not url.host:
        raise NoReading("the address must begin with http:// or https:// and name a host")
    return url


async def _read(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MOST_BYTES:
            raise NoReading(f"the reply is larger than {MOST_BYTES // 2**20} MiB; ask for less")
    return bytes(body)


def _refusal(host: str) -> NoReading:
    return NoReading(f"{host} is a link-local or cloud metadata address, which is never called")


def _cause(error: Exception) -> str:
    """Several of aiohttp's own messages quote the whole URL."""
    match error:
        case aiohttp.ClientConnectorError():
            text = f"cannot connect: {error.os_error}"
        case aiohttp.ClientHttpProxyError():
            text = f"the proxy answered {error.status}"
        case aiohttp.ClientResponseError():
            text = "the reply is not valid HTTP"
        case aiohttp.InvalidURL():
            text = "the address, or the proxy's, is not a valid URL"
        case aiohttp.ClientError():
            text = "the reply was cut short or is damaged"
        case _:
            text = str(error)
    return " ".join(text.split())
