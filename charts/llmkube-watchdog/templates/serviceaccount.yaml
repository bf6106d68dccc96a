apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "watchdog.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "watchdog.labels" . | nindent 4 }}
