"""Reads GPUs. A vendor's driver is one file with a `GpuSource`, listed in `sources.py`."""
