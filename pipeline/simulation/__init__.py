"""A seeded cluster in virtual time, run by the production code."""
