"""One training run: its settings, pipeline and directory."""
