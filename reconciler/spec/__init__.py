"""YAML text to frozen models, with file and line. Pure."""
