"""What an operator does to the host and to a data folder that no server is using. Needs root."""
