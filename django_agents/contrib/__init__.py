"""Integrations with other packages. Each needs an extra, and is imported only when it is used."""
