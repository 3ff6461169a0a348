"""A list-and-watch cache of trimmed records, which also sees its user's own writes."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Hashable
from contextlib import aclosing, asynccontextmanager, suppress

import structlog

from temporal_rollouts.errors import RolloutsError
from temporal_rollouts.kube.api import Api, Conflict, Expired, Forbidden, NotFound
from temporal_rollouts.kube.containment import contained
from temporal_rollouts.kube.crds import discover
from temporal_rollouts.spec.resources import Json, Resource, is_name

type Key = tuple[str, str]

_ECHO_SECONDS = 3
_RETRY_SECONDS = 1
_FORBIDDEN_SECONDS = 10

log = structlog.get_logger()


class Cache[Record]:
    """Keeps `trim(object)` by (namespace, name), and by `index(record)`.

    `trim` returns None for objects of no interest. `on_change(before, after)` hears of what the
    watch brings that `put` has not already stored. An object on which `trim` raises stays as it
    was last read, since to call it gone would set off its replacement.
    """

    def __init__(
        self,
        api: Api,
        resource: Resource,
        trim: Callable[[Json], Record | None],
        *,
        namespace: str | None = None,
        index: Callable[[Record], Hashable] = lambda _: None,
        on_change: Callable[[Record | None, Record | None], None] = lambda *_: None,
        **selectors: str,
    ) -> None:
        self.resource = resource
        self.synced = asyncio.Event()
        self.served = True
        """False while the cluster has no such resource."""
        self.refused = False
        """It has been forbidden to list or to watch, and may never fill."""
        self.on_change = on_change
        self._api = api
        self._namespace = namespace
        self._path = resource.path(namespace)
        self._selectors = selectors
        self._trim = trim
        self._index = index
        self._records: dict[Key, Record] = {}
        self._groups: defaultdict[Hashable, dict[Key, Record]] = defaultdict(dict)
        self._position = 0  # The resource version that the watch has reached.
        self._ahead: dict[Key, int] = {}  # Versions stored by `put` that it has not.
        self._silence: asyncio.Timeout | None = None
        self._left_out: frozenset[str] = frozenset()

    def get(self, namespace: str, name: str) -> Record | None:
        return self._records.get((namespace, name))

    def all(self) -> Collection[Record]:
        return self._records.values()

    def group(self, key: Hashable) -> Collection[Record]:
        return self._groups[key].values() if key in self._groups else ()

    def put(self, obj: Json) -> None:
        """Stores the reply to a read or write, unless the watch has already passed it."""
        key, version = _key(obj), _version(obj)
        if version > max(self._position, self._ahead.get(key, 0)):
            self._ahead[key] = version
            self._store(key, self._read(obj))
            self._expect_event()

    def forget(self, namespace: str, name: str) -> None:
        """Drops an object that is known to be gone."""
        self._store((namespace, name), None)

    async def refresh(self, namespace: str, name: str) -> None:
        """What the watch could never bring is not looked for."""
        if self._namespace not in (None, namespace) or not all(
            map(is_name, (namespace or name, name))
        ):
            return
        before = self.get(namespace, name)
        if obj := await self._api.find(self.resource.path(namespace, name)):
            self.put(obj)
        elif self.get(namespace, name) is before:
            self.forget(namespace, name)

    async def leave_out(self, namespaces: frozenset[str]) -> None:
        """Treats these namespaces as empty, and takes back those that it left out before."""
        was, self._left_out = self._left_out, namespaces
        if namespaces - was:
            for key in [key for key in self._records if key[0] in namespaces]:
                self._change(key, None)
        try:
            for namespace in was - namespaces if self.synced.is_set() and self.served else ():
                for obj in await self._api.items(self.resource.path(namespace), **self._selectors):
                    if _key(obj) not in self._records:  # Or the watch has brought a later version.
                        self._change(_key(obj), self._read(obj))
        except BaseException:
            self._left_out |= was  # So that the next call reads them again.
            raise

    @asynccontextmanager
    async def writing(self, namespace: str, name: str) -> AsyncIterator[None]:
        """Around a conditional write: catches up and conflicts if the object changed or went."""
        try:
            yield
        except (Conflict, NotFound) as error:
            await self.refresh(namespace, name)
            raise Conflict(error.status, str(error)) from error

    async def run(self) -> None:
        listed = False
        while True:
            try:
                if not listed:
                    await self._list()
                    listed = True
                await self._watch()
            except Expired:
                listed = False
            except NotFound:
                listed = False
                self._replace({}, served=False)
                await asyncio.sleep(2 * _RETRY_SECONDS)
            except Forbidden as error:
                if not self.refused:
                    log.warning(
                        "not allowed to watch", resource=self.resource.plural, error=str(error)
                    )
                self.refused = True
                listed = False  # One who may list but not watch still catches up.
                await asyncio.sleep(_FORBIDDEN_SECONDS)
            except RolloutsError as error:
                log.warning("watch interrupted", resource=self.resource.plural, error=str(error))
                await asyncio.sleep(_RETRY_SECONDS)

    async def _list(self) -> None:
        found: dict[Key, Record | None] = {}
        try:
            async for page in self._api.pages(self._path, **self._selectors):
                found |= {_key(obj): self._read(obj) for obj in page["items"]}
        except Forbidden as error:  # Rights are checked first, even for what does not exist.
            if await discover(self._api, self.resource):
                raise
            raise NotFound(404, str(error)) from error
        self._position = _version(page)
        self._ahead = {key: at for key, at in self._ahead.items() if at > self._position}
        self._replace(found, served=True)

    def _replace(self, found: dict[Key, Record | None], *, served: bool) -> None:
        self.served = served
        for key in (self._records.keys() | found.keys()) - self._ahead.keys():
            self._change(key, None if key[0] in self._left_out else found.get(key))
        self.synced.set()

    async def _watch(self) -> None:
        events = self._api.watch(self._path, str(self._position), **self._selectors)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as self._silence, aclosing(events):
                    async for change, obj in events:
                        self._see(change, obj)
        finally:
            self._silence = None

    def _see(self, change: str, obj: Json) -> None:
        self._position = _version(obj)
        if self._silence and self._silence.when() and not self._silence.expired():
            self._silence.reschedule(None)
        if change != "BOOKMARK":
            key = _key(obj)
            stored = self._ahead.get(key, 0)
            if self._position >= stored:
                self._ahead.pop(key, None)
                if change == "DELETED":
                    self._change(key, None)
                elif self._position > stored:
                    self._change(key, self._read(obj))

    def _expect_event(self) -> None:
        """A watch that does not echo a known write is dead, and is opened anew."""
        if self._silence and self._silence.when() is None:
            self._silence.reschedule(asyncio.get_running_loop().time() + _ECHO_SECONDS)

    def _read(self, obj: Json) -> Record | None:
        if self._left_out and _key(obj)[0] in self._left_out:
            return None
        with contained("cannot read", self._describe(_key(obj))):
            if (record := self._trim(obj)) is not None:
                hash(self._index(record))
            return record
        return self._records.get(_key(obj))

    def _change(self, key: Key, record: Record | None) -> None:
        before = self._records.get(key)
        with contained("cannot follow", self._describe(key)):
            if record != before:
                self._store(key, record)
                self.on_change(before, record)

    def _describe(self, key: Key) -> str:
        return "/".join((self.resource.kind.lower(), *key))

    def _store(self, key: Key, record: Record | None) -> None:
        if (before := self._records.pop(key, None)) is not None:
            group = self._index(before)
            del self._groups[group][key]
            if not self._groups[group]:
                del self._groups[group]
        if record is not None:
            self._records[key] = self._groups[self._index(record)][key] = record


def _key(obj: Json) -> Key:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def _version(obj: Json) -> int:
    return int(obj["metadata"]["resourceVersion"])
