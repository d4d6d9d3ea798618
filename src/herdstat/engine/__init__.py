"""One generalised linear mixed-model engine: arrays in, arrays out."""
