"""What every backend shares: the dispatch table, buffers, caches and counters."""
