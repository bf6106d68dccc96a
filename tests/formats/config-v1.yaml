evictionEnabled: true
memoryPressureWarning: 20%
memoryPressureCritical: 100Mi
friendlyFireGuard: 0.005
evictableRuntimes: [llamacpp, vllm]
maxGracePeriod: 5s
workloads:
  - name: chat-prod
    match: {cmdline: "--alias chat-prod"}
    priority: critical
    evictionProtection: true
  - name: nightly
    match: {executable: nightly.py}
    priority: batch
    runtime: vllm
    deviceMemory: 64Mi
