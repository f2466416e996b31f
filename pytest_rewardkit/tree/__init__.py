"""The tests tree on disk: what is in it, and loading its Python."""
