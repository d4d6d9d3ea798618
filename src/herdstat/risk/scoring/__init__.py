"""From parameters and what is known of a herd to the risks of its animals. Arrays in, arrays out."""
