apiVersion: v2
name: llmkube-watchdog
description: A node memory-pressure watchdog for LLM inference
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
keywords: [llm, inference, memory, eviction, llmkube]
