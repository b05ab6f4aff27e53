"""Counts for a STARD-style flow diagram: how many rows and slides were left out, and why."""

from typing import NamedTuple

from napari_confgrade.tables.table import Table


class FlowStep(NamedTuple):
    """How many rows or slides remain at a stage, or were left out for a reason.

    `what` names no slide, patient or file, so that a flow can be shared.
    """

    what: str
    number: int
    left_out: bool = False

    def describe(self) -> str:
        said = f"{'left out: ' * self.left_out}{self.what} (n = {self.number:,})"
        return said[0].upper() + said[1:]


Flow = tuple[FlowStep, ...]


def table_flow(table: Table) -> Flow:
    """The first steps of a flow: a table's row count, and the rows left out for each cause."""
    gone = [FlowStep(f"rows with {cause}", n, left_out=True) for cause, n in table.left_out.items()]
    return FlowStep("rows in the table", len(set(table.numbers)) + table.left_out.total()), *gone
