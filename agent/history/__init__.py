"""The morning after: who was stopped, when the agent held fire, and what followed."""
