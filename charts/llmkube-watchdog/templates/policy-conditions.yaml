{{- if include "watchdog.confined" . }}
{{ include "watchdog.policy" (dict "root" . "name" "conditions") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/status]
      - apiGroups: [inference.llmkube.dev]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [inferenceservices/status]
  variables:
    {{- include "watchdog.callerNodes" . | nindent 4 }}
    - name: before
      expression: dyn(oldObject).?status.orValue({})
    - name: after
      expression: dyn(object).?status.orValue({})
  validations:
    - message: The watchdog may write only to pods on its own node.
      expression: >-
        request.resource.resource != 'pods' || dyn(oldObject).spec.?nodeName.orValue('') in variables.callerNodes
    # A write to pods/status can change these.
    - message: The watchdog may not change metadata.
      expression: >-
        ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(key,
          dyn(object).metadata[?key] == dyn(oldObject).metadata[?key])
    - message: The watchdog may change only the MemoryPressure condition.
      expression: >-
        [variables.before, variables.after].all(status, status.all(key,
          key == 'conditions' || variables.before[?key] == variables.after[?key]))
        && variables.before.?conditions.orValue([]).filter(each, each.type != 'MemoryPressure')
        == variables.after.?conditions.orValue([]).filter(each, each.type != 'MemoryPressure')
{{- end }}
