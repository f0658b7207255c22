"""State and history in SQL."""
