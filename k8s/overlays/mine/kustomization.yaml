# The one file to edit, with the space beside it. Copy the folder for a second study.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]

components:
  # - ../../components/cpu        # no GPUs, on a cluster of one node
  # - ../../components/multi-gpu  # four GPUs for each worker pod and trial
  # - ../../components/spot       # workers on spot nodes, and nothing else
  # - ../../components/s3         # checkpoints and artifacts in a bucket
  # - ../../components/offline    # never try to download

images:
  - {name: study, newName: registry.example.com/study, newTag: 0.1.0}
  - {name: study-mlflow, newName: registry.example.com/study-mlflow, newTag: 0.1.0}
  - {name: postgres, newName: docker.io/library/postgres}

configMapGenerator:
  - name: study
    behavior: merge
    literals:
      - NAME=first      # of the job, its folder and its MLflow experiment: a-z, 0-9 and -, up to 47
      - WORKER_PODS=4   # the cap: each pod has one GPU, and runs one trial at a time
  - name: space
    behavior: replace
    files: [space.yaml]

# To pick the storage class of the volumes that all nodes share:
# patches:
#   - target: {kind: PersistentVolumeClaim, labelSelector: shared}
#     patch: '[{op: add, path: /spec/storageClassName, value: nfs}]'

transformers: [../../wiring]
