"""How many quadrature points a model needs."""

import math

from herdstat.engine.likelihood import Likelihood
from herdstat.engine.optimiser import Point
from herdstat.runtime.arrays import Floats

POINTS = (3, 5, 7, 11, 15, 21, 31, 45, 67, 101, 151)
MOST_NODES = 1000
MOST_NODE_VALUES = 100_000_000


def add_points(likelihood: Likelihood, point: Point, inverse: Floats) -> tuple[Point, bool]:
    """Move to the fewest points that agree with the next number. Says whether any did."""
    space = likelihood.space
    allowed = min(1e-3, max(1e-4, 1e-8 * len(space.problem.outcome)))
    most_nodes = min(MOST_NODES, MOST_NODE_VALUES // space.n_effects)
    ladder = [points for points in POINTS if points ** len(space.model.effect) <= most_nodes] or [1]
    if len(space.problem.outcome) < 200 * space.n_effects:
        ladder = ladder[1:] or ladder  # three points are enough only for large groups
    # From the top of the ladder, the only comparison left is with the rung below.
    for points in [points for points in ladder if points > likelihood.points] or ladder[-2:-1]:
        before = likelihood.points
        likelihood.use_points(points)
        other = Point(point.x, *likelihood(point.x, 1e-6))
        change = other.gradient - point.gradient
        # The rung below the top has a larger error than the top, so it need only agree to the digits printed.
        slack = 10 if points < before else 1
        moved = math.sqrt(abs(change @ inverse @ change))
        agree = before > 1 and abs(other.value - point.value) < slack * allowed and moved < slack * 1e-3
        if agree or points < before:
            likelihood.use_points(before)
            return point, bool(agree)
        point = other
    return point, False
