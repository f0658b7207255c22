"""The fold: events in, state out."""
