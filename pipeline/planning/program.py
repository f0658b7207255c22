"""A thin layer over the linear solver."""

import highspy
import numpy as np

from pipeline.planning.worth import Floats


class Program:
    """Minimise cost over columns with bounds, subject to rows that each have a lower bound."""

    def __init__(self, floors: Floats) -> None:
        self._solver = highspy.Highs()  # type: ignore[no-untyped-call]
        for option, value in (("output_flag", False), ("presolve", "off"), ("solver", "simplex")):
            self._solver.setOptionValue(option, value)
        nothing = np.zeros(0, np.int32)
        self._solver.addRows(len(floors), floors, np.full(len(floors), np.inf), 0, nothing, nothing, np.zeros(0))

    def add(
        self, cost: Floats, rows: np.ndarray, entries: Floats, lower: Floats | float = 0, upper: float = np.inf
    ) -> None:
        """One column for each cost, with that line of `entries` in that line of `rows`."""
        is_set = entries != 0
        starts = np.concatenate([[0], np.cumsum(is_set.sum(axis=1))]).astype(np.int32)
        bounds = np.zeros(len(cost)) + lower, np.full(len(cost), upper)
        places = np.broadcast_to(rows, entries.shape)[is_set].astype(np.int32)
        self._solver.addCols(
            len(cost), cost, *bounds, len(places), starts[:-1], places, np.minimum(entries[is_set], 1e9)
        )

    def solve(self) -> tuple[Floats, Floats, Floats]:
        """The columns' values and reduced costs, and the rows' prices."""
        self._solver.run()
        solution = self._solver.getSolution()
        return np.array(solution.col_value), np.array(solution.col_dual), np.array(solution.row_dual)
