"""How common is it? Prevalence and intensity from a survey of herds."""
