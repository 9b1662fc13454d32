"""A module for each section of a space. Each setting has its type, default and meaning."""
