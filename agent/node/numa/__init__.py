"""NUMA nodes as limits: who is bound to which, where their pages are, and what each node has left."""
