"""`exec`: the wrapper around a command, and what the agent makes of it. The wrapper imports next to nothing."""
