apiVersion: v1
kind: Namespace
metadata:
  name: study
  labels:
    keep: "true"
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
