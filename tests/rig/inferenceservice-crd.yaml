# The fields of LLMKube's InferenceService that the watchdog reads and writes.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inferenceservices.inference.llmkube.dev
spec:
  group: inference.llmkube.dev
  scope: Namespaced
  names: {kind: InferenceService, plural: inferenceservices}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                modelRef: {type: string}
                priority: {type: string}
                runtime: {type: string}
                evictionProtection: {type: boolean}
                gpuSharing:
                  type: object
                  properties:
                    mode: {type: string}
                    memoryLimitGiB: {type: integer}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
