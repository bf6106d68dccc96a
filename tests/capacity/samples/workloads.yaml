---
# Source: shop/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: chat
spec:
  ports:
    - port: 8080
---
# Source: shop/templates/disabled.yaml
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
spec:
  template:
    metadata:
      labels:
        watchdog.llmkube.dev/managed: "true"
      annotations:
        watchdog.llmkube.dev/eviction-protection: "true"
    spec:
      containers:
        - name: server
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {cpu: "4", memory: 24Gi, nvidia.com/gpu: 1}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: embed
spec:
  template:
    metadata:
      labels:
        watchdog.llmkube.dev/managed: "true"
    spec:
      containers:
        - name: server
          resources:
            limits: {cpu: 500m, memory: 4Gi}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: summarise
spec:
  jobTemplate:
    spec:
      template:
        metadata:
          labels:
            watchdog.llmkube.dev/managed: "true"
          annotations:
            watchdog.llmkube.dev/priority: batch
        spec:
          containers:
            - name: job
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {memory: 3Gi}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: logs
spec:
  template:
    spec:
      containers:
        - name: shipper
