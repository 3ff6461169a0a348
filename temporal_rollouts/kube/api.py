"""Requests to the API server, with errors typed by what the caller can do about them."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import aiohttp
import orjson

from temporal_rollouts.errors import RolloutsError, Unreachable
from temporal_rollouts.kube import credentials
from temporal_rollouts.kube.credentials import Credentials
from temporal_rollouts.kube.decoding import decode
from temporal_rollouts.kube.turnstile import Turnstile
from temporal_rollouts.spec.resources import Json, dig

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

_PAGE_SIZE = "500"
_SENDING_SECONDS = 0.002
_WATCH_SECONDS = 30
_PATIENCE_SECONDS = 5  # With a server that asks us to wait. An abort may be next in line.


class ApiError(RolloutsError):
    """The API server answered with a failure."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class NotFound(ApiError):
    pass


class Conflict(ApiError):
    """The object changed since it was read, or its name is taken."""


class Expired(ApiError):
    """The resource version is too old to watch or page from."""


class Invalid(ApiError):
    pass


class Forbidden(ApiError):
    """Refused by RBAC, a quota or an admission policy."""


_ERRORS = {
    400: Invalid,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Expired,
    413: Invalid,
    422: Invalid,
}


def _error(status: int, message: str) -> ApiError:
    return _ERRORS.get(status, ApiError)(status, message)


@dataclass
class _Connection:
    session: aiohttp.ClientSession
    login: Callable[[], Awaitable[Credentials]]
    credentials: Credentials
    on_reply: Callable[[str, str, bool, int], None] = lambda *_: None


@dataclass(frozen=True)
class Api:
    """Keyword arguments of the request methods become query parameters."""

    _connection: _Connection
    _timeout: aiohttp.ClientTimeout
    _before_write: Callable[[], None] = lambda: None
    _turnstile: Turnstile | None = None

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, kubeconfig: str | None = None, context: str | None = None, timeout: float = 30
    ) -> AsyncIterator[Self]:
        login = partial(credentials.load, kubeconfig, context)
        found = await login()
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "temporal-rollouts", "Accept": "application/json"},
        ) as session:
            yield cls(_Connection(session, login, found), aiohttp.ClientTimeout(total=timeout))

    @property
    def namespace(self) -> str:
        """The namespace of the kubeconfig's context, or of this pod."""
        return self._connection.credentials.namespace

    def tell(self, on_reply: Callable[[str, str, bool, int], None]) -> None:
        """`on_reply` hears each request's method and path, whether it watches, and its status."""
        self._connection.on_reply = on_reply

    def guarded(self, before_write: Callable[[], None]) -> Self:
        """The same connection, on which `before_write` can veto each write by raising."""
        return replace(self, _before_write=before_write)

    def paced(self, turnstile: Turnstile) -> Self:
        """The same connection, on which only a few writes are under way at a time."""
        return replace(self, _turnstile=turnstile)

    async def get(self, path: str, **query: str) -> Json:
        return await self._call("GET", path, query)

    async def find(self, path: str) -> Json | None:
        try:
            return await self.get(path)
        except NotFound:
            return None

    async def create(self, path: str, body: Json, **query: str) -> Json:
        return await self._call("POST", path, query, body)

    async def patch(
        self, path: str, body: Json | list[Json], style: str = MERGE_PATCH, **query: str
    ) -> Json:
        return await self._call("PATCH", path, query, body, style)

    async def delete(self, path: str, options: Json | None = None) -> Json:
        return await self._call("DELETE", path, {}, options)

    async def pages(self, path: str, **query: str) -> AsyncIterator[Json]:
        """The server prepares the next page while the caller reads this one."""
        query["limit"] = _PAGE_SIZE
        page = await self.get(path, **query)
        while token := page["metadata"].get("continue"):
            following = asyncio.create_task(self.get(path, **query | {"continue": token}))
            try:
                await asyncio.wait([following], timeout=_SENDING_SECONDS)
                yield page
                page = await following
            finally:
                following.cancel()
        yield page

    async def items(self, path: str, **query: str) -> list[Json]:
        try:
            return [item async for page in self.pages(path, **query) for item in page["items"]]
        except Expired:  # The first page's snapshot has been compacted away.
            return list((await self.get(path, **query))["items"])

    async def watch(self, path: str, since: str, **query: str) -> AsyncGenerator[tuple[str, Json]]:
        """Yields (type, object). Watches are short, so that a silently dead one is noticed."""
        query |= {
            "watch": "true",
            "resourceVersion": since,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        timeout = aiohttp.ClientTimeout(sock_connect=5, sock_read=_WATCH_SECONDS + 5)
        try:
            async with await self._send("GET", path, query, timeout) as response:
                rest = b""
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for event in map(decode, lines):
                        if event["type"] == "ERROR":
                            raise _error(event["object"]["code"], event["object"]["message"])
                        yield event["type"], event["object"]
        except (aiohttp.ClientError, TimeoutError, orjson.JSONDecodeError) as error:
            raise self._unreachable(error) from error

    async def _call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: Any = None,
        style: str = "application/json",
    ) -> Json:
        data = None if body is None else orjson.dumps(body)
        turn = self._turnstile.passing() if self._turnstile and method != "GET" else nullcontext()
        try:
            async with (
                turn,
                await self._send(method, path, query, self._timeout, data, style) as reply,
            ):
                answer: Json = decode(await reply.read())
                return answer
        except (aiohttp.ClientError, TimeoutError, orjson.JSONDecodeError) as error:
            raise self._unreachable(error) from error

    async def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        timeout: aiohttp.ClientTimeout,
        data: bytes | None = None,
        style: str = "application/json",
    ) -> aiohttp.ClientResponse:
        connection, renewed, patience = self._connection, False, _PATIENCE_SECONDS
        while True:
            if method != "GET":
                self._before_write()
            settings = connection.credentials.settings
            response = await connection.session.request(
                method,
                settings.host + path,
                params=query,
                data=data,
                headers={"Content-Type": style, **await connection.credentials.headers()},
                ssl=connection.credentials.tls,
                server_hostname=settings.tls_server_name,
                proxy=settings.proxy,
                timeout=timeout,
            )
            connection.on_reply(method, path, "watch" in query, response.status)
            if response.ok:
                return response
            message = await _failure_message(response)
            # A plugin that failed left no token, and a request without one may get a 403.
            unknown = response.status == 401 or '"system:anonymous"' in message
            if unknown and not renewed:  # Tokens from plugins and files expire.
                connection.credentials, renewed = await connection.login(), True
            elif 0 < (wait := _asked_to_wait(response)) <= patience:
                patience -= wait
                await asyncio.sleep(wait)
            else:
                raise _error(response.status, message)

    def _unreachable(self, error: Exception) -> Unreachable:
        host = self._connection.credentials.settings.host
        cause = getattr(error, "os_error", None) or str(error) or "no answer in time"
        return Unreachable(f"cannot reach Kubernetes at {host}: {cause}")


def _asked_to_wait(response: aiohttp.ClientResponse) -> int:
    """Only a 429 is sure to have done nothing, and so is safe to repeat."""
    seconds = response.headers.get("Retry-After", "")
    return int(seconds) if response.status == 429 and seconds.isdecimal() else 0


async def _failure_message(response: aiohttp.ClientResponse) -> str:
    text = await response.text(errors="replace")
    if response.content_type == "application/json":
        failure = orjson.loads(text)
        # Only a cause names the budget that refused an eviction.
        causes = dig(failure, "details", "causes") or ()
        budgets = (
            cause["message"] for cause in causes if cause.get("reason") == "DisruptionBudget"
        )
        text = " ".join((failure.get("message", text), *budgets))
    return " ".join(text.split()) or f"Kubernetes answered {response.status}"
