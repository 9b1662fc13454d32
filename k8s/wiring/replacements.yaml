apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: wiring
replacements:
  - source: {kind: ConfigMap, name: study, fieldPath: data.NAME}
    targets:
      - select: {kind: RayJob}
        fieldPaths:
          - metadata.name
          - spec.submitterPodTemplate.metadata.labels.study
          - spec.rayClusterSpec.headGroupSpec.template.metadata.labels.study
          - spec.rayClusterSpec.workerGroupSpecs.0.template.metadata.labels.study
      - select: {kind: NetworkPolicy, labelSelector: study}
        fieldPaths:
          - metadata.labels.study
          - spec.podSelector.matchLabels.study
          - spec.ingress.0.from.0.podSelector.matchLabels.study
          - spec.ingress.1.from.0.podSelector.matchLabels.study
      - select: {kind: NetworkPolicy, labelSelector: study}
        fieldPaths: [metadata.name]
        options: {delimiter: "-", index: 1}
  - source: {kind: ConfigMap, name: study, fieldPath: data.WORKER_PODS}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.rayClusterSpec.workerGroupSpecs.0.maxReplicas]
      - select: {kind: RayJob, labelSelector: workers=all}
        fieldPaths:
          - spec.rayClusterSpec.workerGroupSpecs.0.replicas
          - spec.rayClusterSpec.workerGroupSpecs.0.minReplicas
  - source: {kind: ConfigMap, name: study, fieldPath: data.QUEUE}
    targets:
      - select: {kind: RayJob, labelSelector: kueue.x-k8s.io/queue-name}
        fieldPaths: ["metadata.labels.[kueue.x-k8s.io/queue-name]"]
      - select: {kind: LocalQueue}
        fieldPaths: [metadata.name, spec.clusterQueue]
