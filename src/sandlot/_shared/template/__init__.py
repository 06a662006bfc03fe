"""The parts of templates that need no server."""
