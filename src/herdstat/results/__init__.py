"""What all results share: their record of origin, their saved form, and the writing of whole files."""
