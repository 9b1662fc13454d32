"""The typed settings, and the YAML that fills them."""
