"""How many herds? The power of a trial, and the precision of a survey."""
