"""A package, so that these tests find their helpers here and not in benchmarks/trajectories.py."""
