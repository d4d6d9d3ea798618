"""A fitted model: from table to estimates, and from estimates to predictions, simulations and checks."""
