"""The Sandlot server. docs/architecture.md maps its packages."""
