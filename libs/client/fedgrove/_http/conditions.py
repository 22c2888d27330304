"""Makes an operator's change safe to send again when its answer has been lost."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any, Self

from fedgrove._http.transport import Call

#: The state that a change was made against, by the API's names. None means any.
type Conditions = Mapping[str, Any]


@dataclass(frozen=True)
class _Change(Call):
    retry: Self = field(kw_only=True)

    def attempts(self) -> Iterator[Self]:
        return chain([self], repeat(self.retry))


def change(build: Callable[[Conditions], Call], given: Conditions, found: Conditions) -> Call:
    """Return a call that has the `given` conditions, and whose retries have those `found` too.

    The first attempt may have been carried out, and someone else may have acted since. The state
    that was found before it lets the server refuse a retry that would undo their work.
    """
    given = {name: value for name, value in given.items() if value is not None}
    return _Change(**vars(build(given)), retry=build({**found, **given}))  # type: ignore[arg-type]
