"""What launches and terminates machines."""
