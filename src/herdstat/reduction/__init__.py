"""Did the drug work? The faecal egg count reduction test."""
