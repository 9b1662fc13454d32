# Nothing comes in, from inside the cluster or outside, but what the policies below allow.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: closed
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: postgres
spec:
  podSelector:
    matchLabels: {role: postgres}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{podSelector: {matchLabels: {role: mlflow}}}]
      ports: [{port: 5432}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mlflow
spec:
  podSelector:
    matchLabels: {role: mlflow}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {role: head}}}]
      ports: [{port: 5000}]
---
# One for each study, whose name replaces each `study` below.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ray-study
  labels: {study: study}
spec:
  podSelector: &nodes
    matchLabels: {study: study}
    matchExpressions: [{key: role, operator: In, values: [head, worker]}]
  policyTypes: [Ingress]
  ingress:
    # Ray and NCCL pick their ports at random, and not every network plugin knows port ranges.
    - from: [{podSelector: *nodes}]
    - from:
        - podSelector:
            matchLabels: {role: submitter, study: study}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}]
