"""The pytest session that grades, and the supervisor around it."""
