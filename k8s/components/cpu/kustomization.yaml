# No GPUs, and volumes that a cluster of one node (kind, minikube, k3s) can provide.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: study
    behavior: merge
    literals: [GPUS_PER_WORKER=0]
patches:
  - target: {kind: RayJob}
    patch: |
      - op: replace
        path: /spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/resources
        value: {requests: {cpu: 500m, memory: 3Gi}, limits: {memory: 6Gi}}
      - op: replace
        path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/resources
        value: {requests: {cpu: "1", memory: 2Gi}, limits: {cpu: "1", memory: 3Gi}}
      - op: replace
        path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/tolerations
        value: []
  - target: {kind: PersistentVolumeClaim, labelSelector: shared}
    patch: |
      - {op: replace, path: /spec/accessModes, value: [ReadWriteOnce]}
      - {op: replace, path: /spec/resources/requests/storage, value: 10Gi}
