"""The frozen, low-precision view of a model that attacks run on."""
