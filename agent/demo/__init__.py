"""The demo: real processes and real memory, through the real loop."""
