"""Unit types, couplings, machines, stacks and the unrolled network."""
