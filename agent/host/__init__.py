"""Finds and stops workloads on a host with no cluster."""
