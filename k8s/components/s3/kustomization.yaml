# Checkpoints and MLflow's artifacts go to a bucket. The Secret `s3` names it, and holds the keys.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: s3
    namespace: study
    # Some S3 servers refuse the checksums that AWS's libraries otherwise add to every upload.
    literals: [AWS_REQUEST_CHECKSUM_CALCULATION=when_required]
patches:
  - target: {kind: RayJob}
    patch: |
      - op: add
        path: /spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/envFrom/-
        value: {configMapRef: {name: s3}}
      - op: add
        path: /spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/envFrom/-
        value: {secretRef: {name: s3}}
      - op: add
        path: /spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/env/-
        value: {name: CHECKPOINTS, value: "s3://$(BUCKET)/checkpoints"}
      - op: add
        path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/envFrom
        value: [{configMapRef: {name: s3}}, {secretRef: {name: s3}}]
      # Workers no longer need the study's folder.
      - {op: test, path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/volumes/2/name, value: studies}
      - {op: remove, path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/volumes/2}
      - {op: remove, path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/volumeMounts/2}
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: mlflow, namespace: study}
      spec:
        template:
          spec:
            containers:
              - name: mlflow
                envFrom: [{configMapRef: {name: s3}}, {secretRef: {name: s3}}]
                env: [{name: MLFLOW_ARTIFACTS_DESTINATION, value: "s3://$(BUCKET)/artifacts"}]
