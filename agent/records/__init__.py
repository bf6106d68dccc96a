"""Incident records: writing, reading, replaying and drawing them."""
