"""Human-readable output: tables, console summaries and the HTML report."""
