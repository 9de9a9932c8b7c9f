# All that you need to set. The overlays copy each value to where it is used.
apiVersion: v1
kind: ConfigMap
metadata: {name: treetune-values}
data:
  cpuImage: treetune:cpu
  gpuImage: treetune:cuda
  mlflowImage: treetune-mlflow

  headMemory: 8Gi

  # Workers scale from none to so many. Cores must be whole numbers.
  cpuWorkers: "4"
  cpuWorkerCores: "8"
  cpuWorkerMemory: 16Gi

  gpuWorkers: "4"
  gpuWorkerCores: "4"
  gpuWorkerMemory: 16Gi
  gpuWorkerGpus: "1"
  # The node label that chooses the GPU's type, such as nvidia.com/gpu.product and NVIDIA-H100-80GB-HBM3.
  # These two allow any.
  gpuTypeLabel: kubernetes.io/os
  gpuType: linux

  artifactStorage: 100Gi
  # For an Ingress, add its name to the first, and its https://NAME to the second.
  mlflowHosts: treetune-mlflow:5000,localhost:*,127.0.0.1:*
  mlflowOrigins: http://treetune-mlflow:5000
