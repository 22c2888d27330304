"""A file's decimal mark and order of day and month, which one cell may show for all others."""

from typing import NamedTuple

from fedgrove.errors import InvalidInput
from fedgrove.tables.options import Options


class Unclear(Exception):
    """Some cells could be read in two ways, unless a later cell shows which is meant."""


class Cell(NamedTuple):
    row: int
    column: str
    text: str

    def __str__(self) -> str:
        return f"Row {self.row}, column {self.column!r}: {self.text[:60]!r}"


class Convention:
    """One of two ways to write something. Each column's cells may show which it uses."""

    def __init__(self, given: str | None) -> None:
        #: The way that was given or, once all cells are read, that all columns agree on.
        self.agreed = given
        self._shown: dict[str, tuple[str, Cell]] = {}

    def of(self, column: str) -> str | None:
        return self._shown[column][0] if column in self._shown else self.agreed

    def show(self, way: str, cell: Cell) -> None:
        self._shown[cell.column] = way, cell

    def forget(self, column: str) -> None:
        self._shown.pop(column, None)

    @property
    def ways(self) -> dict[str, Cell]:
        """The ways that columns have shown, each with the first cell that did."""
        return dict(reversed(self._shown.values()))

    def settle(self) -> None:
        if len(self.ways) == 1:
            (self.agreed,) = self.ways


class Notation:
    def __init__(self, options: Options, usual_decimal: str | None, must_agree: bool) -> None:
        self.decimal, self.day_order = Convention(options.decimal), Convention(None)
        self.usual_decimal = usual_decimal
        #: Each given format is either of dates or of times that have only two parts.
        clocks = [each for each in options.date_formats if each in ("%H:%M", "%M:%S")]
        self.clock_format = next(iter(clocks), None)
        # Python's %f is any number of digits, which Polars writes as %.f.
        self.date_formats = [
            f.replace(".%f", "%.f") for f in options.date_formats if f not in clocks
        ]
        self._must_agree = must_agree

    def settle(self) -> None:
        self.decimal.settle()
        self.day_order.settle()
        if self._must_agree and len(ways := self.decimal.ways) > 1:
            raise InvalidInput(
                f"{ways['comma']} does not fit the decimal point of {ways['point'].text!r} in "
                f"column {ways['point'].column!r}; correct it, or give `decimal='point'` or "
                "`decimal='comma'`."
            )
