"""Judges that explore the workspace through an agent's CLI."""
