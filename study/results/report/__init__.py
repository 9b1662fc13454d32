"""report.html: one file, with no network needed."""
