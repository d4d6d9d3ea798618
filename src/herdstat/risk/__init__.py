"""The risk of animals in herds that a model has not seen, after Ni et al. (2021)."""
