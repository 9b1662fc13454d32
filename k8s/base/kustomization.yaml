apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: study
resources:
  - namespace.yaml
  - volumes.yaml
  - postgres.yaml
  - mlflow.yaml
  - files.yaml
  - rayjob.yaml
  - network.yaml
configMapGenerator:
  - name: space
    files: [space.yaml]
  - name: launch
    files: [launch.sh, check.sh]
  - name: study
    literals:
      - NAME=study
      - WORKER_PODS=4
      - WORKERS_PER_TRIAL=1
      - GPUS_PER_WORKER=1
      - QUEUE=studies
  - name: mlflow
    files: [auth.ini]
configurations: [references.yaml]
transformers: [../wiring]
