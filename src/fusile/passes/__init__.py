"""Rewrites from graph to graph that keep every result the same."""
