"""Reads what users declare on pods and in settings into the rules' values. No I/O."""
