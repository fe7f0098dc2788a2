"""From a graph to target-neutral kernels and a memory plan."""
