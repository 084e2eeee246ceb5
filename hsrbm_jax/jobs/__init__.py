"""The implementation of each command, from validated settings to output files."""
