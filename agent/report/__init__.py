"""Logs, metrics, HTTP endpoints, terminal output and incident records."""
