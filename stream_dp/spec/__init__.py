"""TOML to a frozen, checked model."""
