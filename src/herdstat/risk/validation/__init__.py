"""How well each method predicts herds that it has not seen."""
