"""Reads memory, processes and cgroups into a snapshot."""
