"""The stowage command."""
