"""The edge: it parses requests, checks credentials and translates errors."""
