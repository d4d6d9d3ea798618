"""The distributions: their log densities for the engine, and their moments and samplers for results."""
