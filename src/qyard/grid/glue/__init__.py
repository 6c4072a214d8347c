"""GLUE 2, GLUE 1.3 and NorduGrid entries as ads, and ads as GLUE 2."""
