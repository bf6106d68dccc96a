memoryWatchdogInterval: 2s
memoryPressureWarning: 30%
memoryPressureCritical: 2Gi
evictionEnabled: true
dryRun: true
friendlyFireGuard: 0.25
recoveryPeriod: 45s
evictableRuntimes: [vllm]
maxEvictions: 7
evictionWindow: 20m
maxGracePeriod: 4s
respawnPolicy: normal
evictAhead: true
evictOnThrashing: true
respectRequests: true
gpuMemoryWarning: 15%
gpuMemoryCritical: 1Gi
enforceGpuLimits: true
lastResort: 512Mi
kernelBackstop: true
discover: false
supervisors: true
stateDir: /var/lib/state
recordDir: /var/lib/records
onEvent: [logger, -t, watchdog]
notifyUrl: http://127.0.0.1:1/notices
port: 9191
bindAddress: 127.0.0.2
procRoot: /host/proc
cgroupRoot: /host/cgroup
sysRoot: /host/sys
logLevel: debug
logFormat: json
workloads:
  - name: nightly
    match: {cmdline: --alias nightly, executable: nightly.py}
    priority: batch
    evictionProtection: true
    runtime: vllm
    deviceMemory: 64Mi
    gpuMemoryLimit: 3Gi
    expectedMemory: 4Gi
    expectedGpuMemory: 5Gi
    stopCommand: [nightlyctl, stop]
    startCommand: [nightlyctl, start]
  - name: coder
    match: {model: qwen2.5-coder}
