"""History: what happened and why, derived from the log and kept in SQL."""
