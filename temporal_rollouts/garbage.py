"""How often Python collects. Imports, lists and passes make many objects but few cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

USUAL_THRESHOLD = 50_000
_LISTING_THRESHOLD = 300_000  # Two pages hold nearly as many objects, all soon gone.


@contextmanager
def while_listing() -> Iterator[None]:
    """Only for a while, since each look then takes long enough to hold up an abort."""
    usual = gc.get_threshold()
    gc.set_threshold(_LISTING_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextmanager
def while_importing() -> Iterator[None]:
    """What imports make is kept for good, so it is never looked at."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
