"""Checks for what would make a watchdog useless without a sound. None changes anything."""
