"""What the agent stores: its state files, the hold's annotation, the history and incident records.

The values of `agent.policy` are the schema, so their field names are keys on users' disks. A new field needs a default
and nothing else. To rename or remove one, raise the format's version and add a function to `migrations.py`.
"""
