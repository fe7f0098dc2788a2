"""Races fusile against its peers; run `python -m benchmarks --help` for the options."""
