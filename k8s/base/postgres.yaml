apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  selector: {role: postgres}
  ports: [{name: postgres, port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  serviceName: postgres
  selector:
    matchLabels: {role: postgres}
  template:
    metadata:
      labels: {role: postgres}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999  # The image's own user.
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:17-bookworm
          command:
            - bash
            - -ec
            # Made aside and then renamed, so that a killed first start leaves no half a database.
            - |
              if [ ! -d "$PGDATA" ]; then
                rm -rf "$PGDATA.new"
                initdb --pgdata="$PGDATA.new" --username=mlflow --encoding=UTF8 \
                  --auth=scram-sha-256 --pwfile=<(printenv PGPASSWORD)
                echo 'host all mlflow all scram-sha-256' >> "$PGDATA.new/pg_hba.conf"
                mv "$PGDATA.new" "$PGDATA"
              fi
              chmod 700 "$PGDATA"
              exec postgres -c 'listen_addresses=*' -c unix_socket_directories=
          env:
            - {name: PGDATA, value: /mnt/postgres/data}
            - name: PGPASSWORD
              valueFrom: {secretKeyRef: {name: passwords, key: postgres}}
          ports: [{name: postgres, containerPort: 5432}]
          startupProbe:
            exec: &ready {command: [pg_isready, --host=127.0.0.1, --username=mlflow, --dbname=postgres]}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe: {exec: *ready, timeoutSeconds: 5}
          livenessProbe: {exec: *ready, timeoutSeconds: 5, failureThreshold: 12}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: postgres, mountPath: /mnt/postgres}]
      volumes:
        - {name: postgres, persistentVolumeClaim: {claimName: postgres}}
