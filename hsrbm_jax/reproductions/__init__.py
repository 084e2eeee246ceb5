"""The experiments of both papers, each a function from a `Study` to its `Findings`."""
