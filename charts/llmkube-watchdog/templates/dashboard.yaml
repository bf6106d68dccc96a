{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "watchdog.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "watchdog.labels" . | fromYaml) .Values.dashboard.labels | toYaml | nindent 4 }}
data:
  llmkube-watchdog.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
