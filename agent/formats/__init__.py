"""What the agent stores: the state file, the hold's annotation and incident records.

Each stored shape is a class of its own, whose field names are the keys that users have on disk. They are never renamed
or removed, and a new one needs a default. `of` makes one from an internal value and `load` goes back, so the internal
values are free to change.
"""
