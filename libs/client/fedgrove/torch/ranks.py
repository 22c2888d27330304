"""Lets a site that trains in several processes take part through the first of them."""

from collections.abc import Callable
from typing import Any

from torch import distributed

from fedgrove.client import Client
from fedgrove.errors import FedgroveError, InvalidInput
from fedgrove_schema.layout import Array


class Ranks:
    """Without a group, this process is the whole site."""

    def __init__(self, client: Client | None, group: Any) -> None:
        self._group = group
        self.is_first = group is None or distributed.get_rank(group) == 0
        #: None at every rank but the first.
        self.client = client if self.is_first else None

    def from_first[T](self, work: Callable[[Client], T]) -> T:
        """Do the work at the first rank. Every rank returns its value, or raises its error."""
        if not self.is_first:
            value, error = self._broadcast(None)
            if error:
                raise error
            received: T = value
            return received
        try:
            if self.client is None:
                raise InvalidInput("The client is None; only the ranks after the first need none.")
            done = work(self.client)
        except Exception as error:
            # An error from elsewhere may not survive pickling.
            known = isinstance(error, FedgroveError | TimeoutError)
            self._broadcast((None, error if known else FedgroveError(f"Rank 0 failed: {error!r}")))
            raise
        self._broadcast((done, None))
        return done

    def arrays_from_first(self, work: Callable[[Client], dict[str, Array]]) -> dict[str, Array]:
        """As `from_first`, an array at a time, so that no rank holds a pickle of the whole."""
        arrays: dict[str, Array] = {}

        def keep(client: Client) -> list[str]:
            arrays.update(work(client))
            return list(arrays)

        return {name: self._broadcast(arrays.get(name)) for name in self.from_first(keep)}

    def _broadcast(self, value: Any) -> Any:
        box = [value]
        if self._group is not None:
            distributed.broadcast_object_list(box, group=self._group, group_src=0)
        return box[0]
