# An idle pod, through which `kubectl cp` reaches the volumes when no job is running.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: files
spec:
  selector:
    matchLabels: {role: files}
  template:
    metadata:
      labels: {role: files}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 1
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: files
          image: study-mlflow
          command: [sleep, infinity]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: studies, mountPath: /mnt/studies}
            - {name: data, mountPath: /mnt/data}
            - {name: cache, mountPath: /mnt/cache}
      volumes:
        - {name: studies, persistentVolumeClaim: {claimName: studies}}
        - {name: data, persistentVolumeClaim: {claimName: data}}
        - {name: cache, persistentVolumeClaim: {claimName: cache}}
