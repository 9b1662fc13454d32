"""Views of a study: tables, files, the terminal and the MLflow mirror."""
