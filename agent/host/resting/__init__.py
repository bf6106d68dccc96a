"""The remedies that lose no work: a victim sleeps or is paused, and is woken when its block lifts."""
