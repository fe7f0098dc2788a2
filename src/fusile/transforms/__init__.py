"""Functions from functions: compilation, derivatives, vectorisation and control flow."""
