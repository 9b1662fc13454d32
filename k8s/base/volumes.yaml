# A folder for each study, with its checkpoints.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: studies
  labels: {shared: "true"}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 100Gi}}
---
# Your images.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  labels: {shared: "true"}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 200Gi}}
---
# Pretrained weights and named data sets.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cache
  labels: {shared: "true"}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 20Gi}}
---
# MLflow's runs and users.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: postgres
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}
---
# MLflow's reports and models.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: artifacts
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 50Gi}}
