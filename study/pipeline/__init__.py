"""A study's stages, in order."""
