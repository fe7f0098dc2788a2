"""How each primitive is differentiated and vectorised, by family."""
