"""The stream processors that follow the log."""
