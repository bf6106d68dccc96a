"""A node memory-pressure watchdog for LLM inference."""
