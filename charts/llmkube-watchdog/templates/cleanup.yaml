{{- /* `helm upgrade --reuse-values` from a release with no `cleanup` section gives none. */ -}}
{{- if dig "enabled" true (.Values.cleanup | default dict) }}
{{- $settings := include "watchdog.settings" . | fromJson }}
{{- $name := print (include "watchdog.name" . | trunc 55 | trimSuffix "-" | trimSuffix ".") "-cleanup" }}
{{- $globalName := print (include "watchdog.globalName" .) ".cleanup" }}
{{- /* These exist only during an uninstall. Not the agent's name label, by which the Job would pass for an agent. */}}
{{- $labels := omit (include "watchdog.labels" . | fromYaml) "app.kubernetes.io/name" }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $globalName }}
  labels: {{ toJson $labels }}
  annotations: {{ toJson $hook }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [inference.llmkube.dev]
    resources: [inferenceservices]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [inference.llmkube.dev]
    resources: [inferenceservices/status]
    verbs: [patch]
  # To tell another release's agents from those that are going.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
  {{- if include "watchdog.evicts" . }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $globalName }}
  labels: {{ toJson $labels }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $globalName }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- if include "watchdog.evicts" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $globalName }}
  namespace: {{ $settings.holdNamespace | quote }}
  labels: {{ toJson $labels }}
  annotations: {{ toJson $hook }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $globalName }}
  namespace: {{ $settings.holdNamespace | quote }}
  labels: {{ toJson $labels }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $globalName }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  # Within Helm's own five minutes, so that an image that cannot be pulled ends in a clear failure.
  activeDeadlineSeconds: 240
  backoffLimit: 2
  template:
    metadata:
      labels: {{ merge (dict "watchdog.llmkube.dev/managed" "false") $labels .Values.podLabels | toJson }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      # Where the agents ran, the image has been pulled.
      nodeSelector: {{ toJson .Values.nodeSelector }}
      affinity: {{ toJson .Values.affinity }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: {{ int .Values.runAsUser }}
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: cleanup
          image: {{ include "watchdog.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [cleanup]
          env:
            {{- range $key, $value := pick $settings "namespace" "holdNamespace" "manage" }}
            - name: WATCHDOG_{{ snakecase $key | upper }}
              value: {{ include "watchdog.text" $value | quote }}
            {{- end }}
            - name: WATCHDOG_EVICTION_ENABLED
              value: {{ include "watchdog.evicts" . | default "false" | quote }}
          resources:
            requests: {{ toJson .Values.resources }}
            limits: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
{{- end }}
