"""Each workload's QoS class, and who would be killed first."""
