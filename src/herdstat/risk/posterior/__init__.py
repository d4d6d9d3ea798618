"""The parameters of a risk model, by sampling or by maximum likelihood. Arrays in, arrays out."""
