"""What to launch and what to remove."""
