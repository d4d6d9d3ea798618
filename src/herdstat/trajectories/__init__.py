"""Cluster herds by the trend, magnitude or shape of their course over time."""
