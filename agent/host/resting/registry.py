"""The servers that sleep with nothing declared. A new one is a file in this folder, and an item here."""

from agent.host.resting.sleeper import Sleeper

SERVERS: tuple[Sleeper, ...] = ()
