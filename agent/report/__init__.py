"""Live reporting: what changed and why, in words, for logs, metrics and the HTTP endpoints."""
