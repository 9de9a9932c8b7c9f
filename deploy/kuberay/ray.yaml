# Needs the KubeRay operator, 1.1 or newer, and the secret `treetune`; see docs/deploying.md.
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
    idleTimeoutSeconds: 300
    env:
      - &mode {name: RAY_AUTH_MODE, value: token}
      - &token {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: treetune, key: RAY_AUTH_TOKEN}}}
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"
      # What the workers below can grow to. A job that asks for a GPU then waits for one, and is not refused.
      labels: treetune-max-cpus=16,treetune-max-gpus=4
    template:
      spec:
        securityContext: &unprivileged {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
        containers:
          - name: head
            image: treetune:cpu
            command: &start [bash, -c, 'ulimit -n "$(ulimit -Hn)"; eval "exec treetune-$KUBERAY_GEN_RAY_START_CMD"']
            env:
              - *mode
              - *token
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
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          securityContext: *unprivileged
          tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
          containers:
            - name: worker
              image: treetune:cuda
              command: *start
              env: [*mode, *token]
              resources:
                limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
