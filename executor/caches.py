"""A dict of bounded size."""

import threading
from typing import TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


class BoundedCache(dict[Key, Item]):
    """Forgets its oldest entry when it is full. Looking up is a plain dict's, and takes no lock."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._lock = threading.Lock()

    def keep(self, key: Key, item: Item) -> Item:
        with self._lock:
            if key not in self and len(self) >= self._capacity:
                del self[next(iter(self))]
            self[key] = item
        return item
