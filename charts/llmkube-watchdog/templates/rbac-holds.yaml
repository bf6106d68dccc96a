{{- if include "watchdog.evicts" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "watchdog.globalName" . }}
  namespace: {{ include "watchdog.holdNamespace" . | quote }}
  labels: {{- include "watchdog.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ (include "watchdog.settings" . | fromJson).holdOwner | trimPrefix "configmap/" | quote }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "watchdog.globalName" . }}
  namespace: {{ include "watchdog.holdNamespace" . | quote }}
  labels: {{- include "watchdog.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "watchdog.globalName" . }}
{{ include "watchdog.subjects" . }}
{{- end }}
