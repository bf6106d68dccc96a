"""The agent knows ComfyUI by this file."""
