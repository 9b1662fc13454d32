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
  # - ../../components/kueue      # queue for a GPU quota
  # - ../../components/check      # check the nodes and the storage, and run no study

images:
  - {name: study, newName: registry.example.com/study, newTag: 0.2.0}
  - {name: study-mlflow, newName: registry.example.com/study-mlflow, newTag: 0.2.0}
  - {name: postgres, newName: docker.io/library/postgres}

configMapGenerator:
  - name: study
    behavior: merge
    literals:
      # Of the job, its folder and its MLflow experiment: a letter, then up to 46 of a-z, 0-9 and -.
      - NAME=first
      # The cap. A pod runs one trial at a time, on one GPU (four with multi-gpu).
      - WORKER_PODS=4
      # With kueue: the ClusterQueue whose quota the study waits for.
      - QUEUE=studies
  - name: space
    behavior: replace
    files: [space.yaml]

# To pick the storage class of the volumes that all nodes share:
# patches:
#   - target: {kind: PersistentVolumeClaim, labelSelector: shared}
#     patch: '[{"op": "add", "path": "/spec/storageClassName", "value": "nfs"}]'

transformers: [../../wiring]
