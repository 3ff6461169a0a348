"""A game server that drains before its Squad removes or updates it. The game is an echo over TCP.

The Squad asks it to leave with a pod annotation, the mark. It answers with two pod conditions,
the gates, and is left alone until both are True:

- `has-no-player`: nobody is connected;
- `retired`: it has seen the mark, and nobody can join any more.

It needs POD_NAME, POD_NAMESPACE, and a ServiceAccount that may get pods and patch pods/status.
It reads the mark from the API, since a downward-API file can lag by a minute: after an in-place
update, a stale mark would retire the new server.
"""

import asyncio
import json
import logging
import os
import signal
import socket
import ssl
from contextlib import closing, suppress
from datetime import UTC, datetime
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any

MARK = "temporal-rollouts.dev/drain"
HAS_NO_PLAYER = "carrier.ocgi.dev/has-no-player"
RETIRED = "carrier.ocgi.dev/retired"

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
API_ADDRESS = os.environ.get("API_ADDRESS", "kubernetes.default.svc:443")
API_CA_FILE = os.environ.get("API_CA_FILE", f"{ACCOUNT}/ca.crt")
API_TOKEN_FILE = os.environ.get("API_TOKEN_FILE", f"{ACCOUNT}/token")
GAME_HOST = os.environ.get("GAME_HOST", "")
GAME_PORT = int(os.environ.get("GAME_PORT", "7777"))
POLL_SECONDS = float(os.environ.get("POLL_SECONDS", "2"))

Json = dict[str, Any]

log = logging.getLogger("game")


class Game:
    def __init__(self) -> None:
        self.players: set[asyncio.Task[None]] = set()
        self.closed = False
        self._door: socket.socket | None = None

    def open(self) -> None:
        if not self._door and not self.closed:
            self._door = socket.create_server((GAME_HOST, GAME_PORT))
            self._door.setblocking(False)
            asyncio.get_running_loop().add_reader(self._door, self._admit, self._door)
            log.info("open on port %d", self._door.getsockname()[1])

    def close(self) -> None:
        """For good. Those who are playing carry on."""
        self.closed = True
        if self._door:
            asyncio.get_running_loop().remove_reader(self._door)
            self._door.close()
            self._door = None
            log.info("closed, with %d playing", len(self.players))

    def _admit(self, door: socket.socket) -> None:
        """Accepts and counts in one step, so that nobody is ever inside but uncounted."""
        with suppress(BlockingIOError, ConnectionError):
            player = asyncio.create_task(self._play(door.accept()[0]))
            self.players.add(player)
            player.add_done_callback(self.players.remove)

    async def _play(self, connection: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with connection, suppress(OSError):
            connection.setblocking(False)
            # Or a player who vanished would hold up the drain for ever.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            while move := await loop.sock_recv(connection, 4096):
                await loop.sock_sendall(connection, move)


class OwnPod:
    def __init__(self, namespace: str, name: str) -> None:
        self._path = f"/api/v1/namespaces/{namespace}/pods/{name}"
        self._tls = ssl.create_default_context(cafile=API_CA_FILE)
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # It refuses older clusters' CAs.

    async def read(self) -> Json:
        return await asyncio.to_thread(self._call, "GET", self._path)

    async def report(self, pod: Json, gates: dict[str, bool]) -> None:
        """Fails if the pod has changed since it was read, so that no late write opens a gate."""
        known = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
        now = datetime.now(UTC).isoformat(timespec="seconds")
        conditions = [
            {"type": gate, "status": str(holds), "lastTransitionTime": now}
            for gate, holds in gates.items()
            if known.get(gate) != str(holds)
        ]
        if conditions:
            version = {"resourceVersion": pod["metadata"]["resourceVersion"]}
            patch = json.dumps({"metadata": version, "status": {"conditions": conditions}})
            await asyncio.to_thread(self._call, "PATCH", f"{self._path}/status", patch)

    def _call(self, method: str, path: str, body: str | None = None) -> Json:
        headers = {
            "Authorization": f"Bearer {Path(API_TOKEN_FILE).read_text().strip()}",  # It rotates.
            "Content-Type": "application/strategic-merge-patch+json",
        }
        with closing(HTTPSConnection(API_ADDRESS, timeout=10, context=self._tls)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            if response.status != 200:
                raise HTTPException(f"{method} {path}: {response.status} {response.reason}")
            answer: Json = json.load(response)
            return answer


async def serve(own_pod: OwnPod, game: Game) -> None:
    while True:
        try:
            pod = await own_pod.read()
            marked = bool(pod["metadata"].get("annotations", {}).get(MARK))
            if marked:
                game.close()  # Before saying so. From here on, the players only get fewer.
            await own_pod.report(pod, {HAS_NO_PLAYER: not game.players, RETIRED: marked})
        except (OSError, HTTPException) as error:
            log.warning("will try again: %s", error)
        else:
            if game.closed and not marked and not game.players:
                # An in-place update lifts the mark just before it stops this container, so to
                # reopen would cost somebody their game. The kubelet starts the right image.
                return
            game.open()  # Only now: the container before this one may have left the gates True.
        await asyncio.sleep(POLL_SECONDS)


async def main() -> None:
    own_pod = OwnPod(os.environ["POD_NAMESPACE"], os.environ["POD_NAME"])
    serving = asyncio.create_task(serve(own_pod, Game()))
    for stop in signal.SIGTERM, signal.SIGINT:  # Process 1 would ignore them.
        asyncio.get_running_loop().add_signal_handler(stop, serving.cancel)
    with suppress(asyncio.CancelledError):
        await serving


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    asyncio.run(main())
