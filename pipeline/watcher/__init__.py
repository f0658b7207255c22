"""Kubernetes objects and catalogs in, from a live API server or from files."""
