"""Warm timings, and their tables."""

import time


def best_time(call, budget=1.0, most=30):
    """The result of `call`, and the least of its times in seconds. A quick call is warmed up and repeated."""
    times = []
    while len(times) < most and (not times or sum(times) < budget or (len(times) < 3 and times[0] < 4 * budget)):
        began = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - began)
    return result, min(times)


def race(calls, budget=0.5):
    """Each call's least time. They take turns, so that a busy moment on the machine does not fall on one alone."""
    least = [best_time(call, budget / 3)[1] for call in calls]
    for _ in range(2 if sum(least) < 20 else 0):
        least = [min(seconds, best_time(call, budget / 3)[1]) for seconds, call in zip(least, calls, strict=True)]
    return least


def markdown(table, corner):
    rows = [[corner, *table], ["---"] * (corner.count("|") + 1 + table.shape[1]), *table.fillna("–").itertuples()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
