"""Reading replies, for every provider that speaks HTTP."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from temporal_rollouts.activities.providers.provider import NoReading, Reply

_EXCERPT = 200


def body_of(reply: Reply) -> bytes:
    """Of a 2xx reply."""
    if not 200 <= reply.status < 300:
        raise NoReading(f"received non 2xx response code: {reply.status}{_excerpt(reply)}")
    return reply.body


def json_of(reply: Reply) -> Any:
    """Of a 2xx reply."""
    try:
        return json.loads(body_of(reply))
    except ValueError, RecursionError:
        raise NoReading(f"the reply is not JSON{_excerpt(reply)}") from None


@contextmanager
def expecting(what: str) -> Iterator[None]:
    """Around code that picks a reply apart, which may then take its shape for granted."""
    try:
        yield
    except LookupError, TypeError, ValueError, AttributeError:
        raise NoReading(f"the reply is not {what}") from None


def _excerpt(reply: Reply) -> str:
    """Whole words only, since half of a secret would not be masked."""
    words = reply.body[:_EXCERPT].decode(errors="replace").split()
    if len(reply.body) > _EXCERPT:
        words[-1:] = ["..."]
    return f": {' '.join(words)}" if words else ""
