"""`--kernel-backstop`: what the agent asks of the kernel, for memory that fills faster than anything can be evicted."""
