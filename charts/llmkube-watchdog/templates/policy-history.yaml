{{- if and (include "watchdog.confined" .) (include "watchdog.keepsHistory" .) }}
{{ include "watchdog.policy" (dict "root" . "name" "history") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [configmaps]
  variables:
    {{- include "watchdog.callerNodes" . | nindent 4 }}
  validations:
    # It may drop another node's, which is how a full ConfigMap makes room.
    - message: The watchdog may write only its own node's history.
      expression: >-
        object.?data.orValue({}).all(key,
          variables.callerNodes.exists(node, key in [node, node + '_unreadable', node + '_sizes', node + '_sizes_unreadable'])
          || (key in oldObject.?data.orValue({}) && oldObject.data[key] == object.data[key]))
    - message: The watchdog may change nothing of that ConfigMap but its data.
      expression: >-
        !has(object.binaryData) && !has(object.immutable)
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?annotations == oldObject.metadata.?annotations
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
{{- end }}
