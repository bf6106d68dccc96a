"""Daemons that serve many models, each from a child process. Each loaded model is a workload of its own."""
