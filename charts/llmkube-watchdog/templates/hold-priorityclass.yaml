{{- if and (include "watchdog.evicts" .) (not .Values.metalAgent.holdPriorityClass) }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "watchdog.holdPriorityClass" . }}
  labels: {{- include "watchdog.labels" . | nindent 4 }}
description: For llmkube-watchdog's hold pods, so that the workload that one keeps off a node cannot preempt it.
# The highest below the system-critical range.
value: 1000000000
preemptionPolicy: Never
{{- end }}
