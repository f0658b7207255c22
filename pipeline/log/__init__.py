"""The event log, on Kafka or in one SQLite file."""
