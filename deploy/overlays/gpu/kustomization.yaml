# A cluster with CPU workers and GPU workers.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../kuberay]
patches: [{path: workers.yaml, target: {kind: RayCluster}}]
replacements:
  - source: {name: treetune-values, fieldPath: data.gpuImage}
    targets:
      - select: {kind: RayCluster}
        fieldPaths:
          - spec.workerGroupSpecs.[groupName=gpu].template.spec.containers.0.image
  - source: {name: treetune-values, fieldPath: data.gpuWorkers}
    targets:
      - select: {kind: RayCluster}
        fieldPaths:
          - spec.workerGroupSpecs.[groupName=gpu].maxReplicas
          - spec.headGroupSpec.labels.[treetune-pool.gpu.nodes]
  - source: {name: treetune-values, fieldPath: data.gpuWorkerCores}
    targets:
      - select: {kind: RayCluster}
        fieldPaths:
          - spec.workerGroupSpecs.[groupName=gpu].template.spec.containers.0.resources.limits.cpu
          - spec.headGroupSpec.labels.[treetune-pool.gpu.cpus]
  - source: {name: treetune-values, fieldPath: data.gpuWorkerMemory}
    targets:
      - select: {kind: RayCluster}
        fieldPaths:
          - spec.workerGroupSpecs.[groupName=gpu].template.spec.containers.0.resources.limits.memory
  - source: {name: treetune-values, fieldPath: data.gpuWorkerGpus}
    targets:
      - select: {kind: RayCluster}
        fieldPaths:
          - spec.workerGroupSpecs.[groupName=gpu].template.spec.containers.0.resources.limits.[nvidia.com/gpu]
          - spec.headGroupSpec.labels.[treetune-pool.gpu.gpus]
  - source: {name: treetune-values, fieldPath: data.gpuTypeLabel}
    targets:
      - select: {kind: RayCluster}
        fieldPaths:
          - spec.workerGroupSpecs.[groupName=gpu].template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.0.matchExpressions.0.key
  - source: {name: treetune-values, fieldPath: data.gpuType}
    targets:
      - select: {kind: RayCluster}
        fieldPaths:
          - spec.workerGroupSpecs.[groupName=gpu].template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.0.matchExpressions.0.values.0
