# Both names are filled in from QUEUE.
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: studies
  namespace: study
spec:
  clusterQueue: studies
