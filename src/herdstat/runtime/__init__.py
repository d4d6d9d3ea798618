"""How work is carried out: compiled kernels, threads and processes, and random numbers that repeat."""
