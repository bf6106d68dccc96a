"""The kinds of daemon that are known. A new one is a file in this folder, and a line here."""

from agent.host.models.llama_router import LlamaRouter
from agent.host.models.llama_swap import LlamaSwap
from agent.host.models.ollama import Ollama
from agent.host.models.server import ModelServer

SERVERS: tuple[type[ModelServer], ...] = (Ollama, LlamaRouter, LlamaSwap)
