# The job starts all WORKER_PODS, and runs `study.check` on them instead of a study.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: RayJob}
    patch: |
      apiVersion: ray.io/v1
      kind: RayJob
      metadata:
        name: study
        labels: {workers: all}
      spec:
        entrypoint: bash /mnt/launch/check.sh
        backoffLimit: 0  # A retry would replace the log of what failed.
