{{- if and (include "watchdog.confined" .) (include "watchdog.evicts" .) }}
{{ include "watchdog.policy" (dict "root" . "name" "hold-deletion") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [pods]
  variables:
    {{- include "watchdog.callerNodes" . | nindent 4 }}
  validations:
    - message: The watchdog may delete only hold pods on its own node.
      expression: >-
        oldObject.metadata.?labels[?'watchdog.llmkube.dev/hold'].orValue('') == 'true'
        && oldObject.spec.?nodeName.orValue('') in variables.callerNodes
{{- end }}
