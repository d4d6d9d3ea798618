"""Warm timings."""

import time


def best_time(call, budget=1.0, most=30):
    """The result of `call`, and the least of its times in seconds. A quick call is warmed up and repeated."""
    times = []
    while len(times) < most and (not times or sum(times) < budget or (len(times) < 3 and times[0] < 4 * budget)):
        began = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - began)
    return result, min(times)
