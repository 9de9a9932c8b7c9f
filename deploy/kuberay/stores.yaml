# Redis, PostgreSQL and MLflow, each with a volume that outlasts its pod.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: treetune-redis}
spec:
  serviceName: treetune-redis
  selector: {matchLabels: {app: treetune-redis}}
  template:
    metadata: {labels: {app: treetune-redis}}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 999, fsGroup: 999}
      containers:
        - name: redis
          image: redis:7
          command:
            - sh
            - -c
            - |
              exec redis-server - <<END
              requirepass "$REDISCLI_AUTH"
              appendonly yes
              appendfsync always
              END
          env: [{name: REDISCLI_AUTH, valueFrom: {secretKeyRef: {name: treetune, key: TREETUNE_REDIS_PASSWORD}}}]
          readinessProbe: {exec: {command: [sh, -c, "redis-cli ping | grep -q PONG"]}}
          resources: {requests: {cpu: 100m, memory: 512Mi}}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: treetune-redis}
spec: {selector: {app: treetune-redis}, ports: [{port: 6379}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: treetune-postgres}
spec:
  serviceName: treetune-postgres
  selector: {matchLabels: {app: treetune-postgres}}
  template:
    metadata: {labels: {app: treetune-postgres}}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 999, fsGroup: 999}
      containers:
        - name: postgres
          image: postgres:17
          env:
            - {name: POSTGRES_DB, value: mlflow}
            - {name: POSTGRES_USER, value: mlflow}
            - {name: POSTGRES_PASSWORD, valueFrom: {secretKeyRef: {name: treetune, key: POSTGRES_PASSWORD}}}
            - {name: PGDATA, value: /var/lib/postgresql/data/cluster} # a new volume's root is not empty
          readinessProbe: {exec: {command: [pg_isready, --host=127.0.0.1, --username=mlflow]}}
          resources: {requests: {cpu: 250m, memory: 512Mi}}
          volumeMounts: [{name: data, mountPath: /var/lib/postgresql/data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: treetune-postgres}
spec: {selector: {app: treetune-postgres}, ports: [{port: 5432}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: treetune-mlflow}
spec:
  serviceName: treetune-mlflow
  selector: {matchLabels: {app: treetune-mlflow}}
  template:
    metadata: {labels: {app: treetune-mlflow}}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: mlflow
          image: treetune-mlflow
          imagePullPolicy: IfNotPresent
          env:
            - {name: PGHOST, value: treetune-postgres}
            - {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: treetune, key: POSTGRES_PASSWORD}}}
            - name: MLFLOW_AUTH_ADMIN_PASSWORD
              valueFrom: {secretKeyRef: {name: treetune, key: MLFLOW_TRACKING_PASSWORD}}
            - name: MLFLOW_FLASK_SERVER_SECRET_KEY
              valueFrom: {secretKeyRef: {name: treetune, key: MLFLOW_SECRET_KEY}}
            - {name: MLFLOW_SERVER_ALLOWED_HOSTS, value: "treetune-mlflow:5000,localhost:*,127.0.0.1:*"}
            - {name: MLFLOW_SERVER_CORS_ALLOWED_ORIGINS, value: "http://treetune-mlflow:5000"}
          readinessProbe: {httpGet: {path: /health, port: 5000}}
          resources: {requests: {cpu: 500m, memory: 2Gi}}
          volumeMounts: [{name: artifacts, mountPath: /srv/mlflow/artifacts}]
  volumeClaimTemplates:
    - metadata: {name: artifacts}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: treetune-mlflow}
spec: {selector: {app: treetune-mlflow}, ports: [{port: 5000}]}
