"""The agent's run in ATIF: reading it, and rendering it for a judge."""
