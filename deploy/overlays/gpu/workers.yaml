- {op: add, path: /spec/headGroupSpec/labels/treetune-pool.gpu.nodes, value: "4"}
- {op: add, path: /spec/headGroupSpec/labels/treetune-pool.gpu.cpus, value: "4"}
- {op: add, path: /spec/headGroupSpec/labels/treetune-pool.gpu.gpus, value: "1"}
- op: add
  path: /spec/workerGroupSpecs/-
  value:
    groupName: gpu
    replicas: 0
    minReplicas: 0
    maxReplicas: 4
    rayStartParams: {}
    labels: {treetune-pool: gpu}
    template:
      spec:
        securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
        tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
        affinity:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: In, values: [linux]}]}]
        containers:
          - name: worker
            image: treetune:cuda
            command: [bash, -c, 'ulimit -n "$(ulimit -Hn)"; eval "exec treetune-$KUBERAY_GEN_RAY_START_CMD"']
            env:
              - {name: RAY_AUTH_MODE, value: token}
              - {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: treetune, key: RAY_AUTH_TOKEN}}}
            resources:
              limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
