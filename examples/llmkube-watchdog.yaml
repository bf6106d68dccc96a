# A config file for a plain host. docs/settings.md lists every key.

# It names its victim and stops nothing. When you agree with its choices, put `evictionEnabled: true` in its place.
dryRun: true

memoryPressureWarning: 20%
memoryPressureCritical: 10%

stateDir: /var/lib/llmkube-watchdog
recordDir: /var/lib/llmkube-watchdog/records

# Inference servers are found without this list, at the priority `normal`. It adds policy, or other programs.
workloads:
  - name: chat-prod
    match: {cmdline: "--alias chat-prod"}
    priority: critical
    evictionProtection: true
  - name: nightly-embeddings
    match: {executable: embed.py}
    priority: batch
