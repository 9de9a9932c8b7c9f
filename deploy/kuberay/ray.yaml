# Needs the KubeRay operator, 1.5 or newer, and the secret `treetune`. Sizes and images come from values.yaml.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: treetune
  annotations:
    # So that the operator's `ray start ...` can be run as `treetune-ray start ...`.
    ray.io/overwrite-container-cmd: "true"
spec:
  rayVersion: 2.61.0
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2 # the first that can add a worker by its label, as `treetune doctor` asks
    idleTimeoutSeconds: 300
    env:
      - {name: RAY_AUTH_MODE, value: token}
      - {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: treetune, key: RAY_AUTH_TOKEN}}}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    # What each pool of workers can grow to. A job then waits for them, and is not refused.
    labels:
      treetune-pool.cpu.nodes: "4"
      treetune-pool.cpu.cpus: "8"
    template:
      spec:
        securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
        containers:
          - name: head
            image: treetune:cpu
            command: [bash, -c, 'ulimit -n "$(ulimit -Hn)"; eval "exec treetune-$KUBERAY_GEN_RAY_START_CMD"']
            env:
              - {name: RAY_AUTH_MODE, value: token}
              - {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: treetune, key: RAY_AUTH_TOKEN}}}
              - {name: TREETUNE_REDIS_URL, value: "redis://treetune-redis:6379"}
              - name: TREETUNE_REDIS_PASSWORD
                valueFrom: {secretKeyRef: {name: treetune, key: TREETUNE_REDIS_PASSWORD}}
              - {name: MLFLOW_TRACKING_URI, value: "http://treetune-mlflow:5000"}
              - {name: MLFLOW_TRACKING_USERNAME, value: admin}
              - name: MLFLOW_TRACKING_PASSWORD
                valueFrom: {secretKeyRef: {name: treetune, key: MLFLOW_TRACKING_PASSWORD}}
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "4", memory: 8Gi}
  workerGroupSpecs:
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      labels: {treetune-pool: cpu}
      template:
        spec:
          securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
          containers:
            - name: worker
              image: treetune:cpu
              command: [bash, -c, 'ulimit -n "$(ulimit -Hn)"; eval "exec treetune-$KUBERAY_GEN_RAY_START_CMD"']
              env:
                - {name: RAY_AUTH_MODE, value: token}
                - {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: treetune, key: RAY_AUTH_TOKEN}}}
              resources:
                limits: {cpu: "8", memory: 16Gi}
