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
    - name: labels
      expression: params.metadata.?labels.orValue({})
    - name: optIn
      expression: variables.labels[?'watchdog.llmkube.dev/managed'].orValue('').lowerAscii()
  validations:
    - message: The watchdog may evict only pods on its own node, and pods that have no node yet.
      expression: "!has(params.spec.nodeName) || params.spec.nodeName in variables.callerNodes"
    # As is_managed in agent/declared/pods.py.
    - message: The watchdog may evict only managed pods.
      expression: >-
        !(variables.optIn in ['false', 'no', 'off', '0'])
        && !('watchdog.llmkube.dev/hold' in variables.labels)
        && !('inference.llmkube.dev/metal-relay' in variables.labels)
        && (variables.optIn in ['true', 'yes', 'on', '1']
        || variables.labels[?'inference.llmkube.dev/service'].orValue('') != ''
        || variables.labels[?'inference.llmkube.dev/multinode-group'].orValue('') != ''
        {{- include "watchdog.selected" . }})
    - message: The watchdog may not evict a system-critical pod.
      expression: >-
        !(params.spec.?priorityClassName.orValue('') in ['system-node-critical', 'system-cluster-critical'])
{{- end }}
