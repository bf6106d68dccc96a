{{- if include "watchdog.keepsHistory" . }}
{{- $names := list }}
{{- /* As many as SHARDS in agent/kube/history.py. The agents write their data, which an upgrade leaves alone. */}}
{{- range until 8 }}
{{- $names = append $names (printf "%s-history-%d" (include "watchdog.name" $) .) }}
{{- end }}
{{- range $names }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ . }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "watchdog.labels" $ | nindent 4 }}
    watchdog.llmkube.dev/history: "true"
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "watchdog.name" . }}-history
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "watchdog.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: {{ toJson $names }}
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "watchdog.name" . }}-history
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "watchdog.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "watchdog.name" . }}-history
{{ include "watchdog.subjects" . }}
{{- end }}
