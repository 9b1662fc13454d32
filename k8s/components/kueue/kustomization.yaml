# The job waits until the ClusterQueue named by QUEUE has quota for all its pods.
# It leaves `suspend` to Kueue, so that applying the overlay again does not stop a running study.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [queue.yaml]
patches:
  - target: {kind: RayJob}
    patch: |
      apiVersion: ray.io/v1
      kind: RayJob
      metadata:
        name: study
        labels:
          kueue.x-k8s.io/queue-name: studies
          workers: all  # Kueue charges for `replicas`, which then becomes WORKER_PODS.
      spec:
        rayClusterSpec:
          # Kueue refuses a job that autoscales, unless it is elastic.
          enableInTreeAutoscaling: false
          autoscalerOptions: null
          headGroupSpec:
            template:
              spec: {automountServiceAccountToken: false}
