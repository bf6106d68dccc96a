"""Finds workloads in a cluster, evicts and holds them, and writes conditions and events."""
