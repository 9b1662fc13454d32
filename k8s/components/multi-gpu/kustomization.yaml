# Each worker pod has four GPUs, and one trial spans them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: study
    behavior: merge
    literals: [WORKERS_PER_TRIAL=4]
patches:
  - target: {kind: RayJob}
    patch: |
      - op: replace
        path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/resources
        value: {requests: {cpu: "24", memory: 96Gi}, limits: {memory: 96Gi, nvidia.com/gpu: 4}}
