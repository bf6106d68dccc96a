"""Stops a victim through whatever would restart it, and starts it again when its block lifts."""
