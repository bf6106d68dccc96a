"""The servers that sleep with nothing declared. A new one is a file in this folder, and an item here."""

from agent.host.resting.comfyui import ComfyUi
from agent.host.resting.sleeper import Sleeper
from agent.host.resting.vllm import Vllm

SERVERS: tuple[Sleeper, ...] = (Vllm(), ComfyUi())
