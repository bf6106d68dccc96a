{{- if and (include "watchdog.confined" .) (include "watchdog.evicts" .) }}
{{- /*
An eviction request names a pod but does not carry it. So every pod of the request's namespace is a parameter, from
the API server's own cache, and the one with that name is checked.
*/}}
{{- $binding := dict "paramRef" (dict "selector" dict "parameterNotFoundAction" "Allow") }}
{{ include "watchdog.policy" (dict "root" . "name" "evictions" "binding" $binding) }}
    - name: the-pod-to-evict
      expression: params != null && params.metadata.name == request.name
  paramKind: {apiVersion: v1, kind: Pod}
  # Parameters are looked up before the caller is matched. A fault there must not stop someone else's drain.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods/eviction]
  variables:
    {{- include "watchdog.callerNodes" . | nindent 4 }}
  validations:
    - message: The watchdog may evict only pods on its own node, and pods that have no node yet.
      expression: "!has(params.spec.nodeName) || params.spec.nodeName in variables.callerNodes"
    - message: The watchdog may evict only managed pods.
      expression: >-
        params.metadata.?labels[?'inference.llmkube.dev/service'].hasValue()
        || params.metadata.?labels[?'watchdog.llmkube.dev/managed'].orValue('') == 'true'
{{- end }}
