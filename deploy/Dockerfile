# A Ray node for treetune. From the repository's root:
#   docker build -f deploy/Dockerfile --build-arg TORCH=cpu -t treetune:cpu .
#   docker build -f deploy/Dockerfile --build-arg TORCH=cu130 -t treetune:cuda .
# PyTorch's CUDA wheels carry CUDA itself, so both have one base. The host supplies the driver.
FROM python:3.11-slim-bookworm

# KubeRay's probes call wget.
RUN apt-get update && apt-get install --yes --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

ARG TORCH=cpu
RUN pip install --no-cache-dir --index-url "https://download.pytorch.org/whl/${TORCH}" "torch>=2.14" "torchvision>=0.29"
COPY . /tmp/treetune
RUN pip install --no-cache-dir /tmp/treetune && rm -rf /tmp/treetune

RUN useradd --create-home --uid 1000 treetune && install -d -o treetune /home/treetune/.treetune
USER 1000
WORKDIR /home/treetune

# treetune-ray sets Ray's three itself. They are here for the plain `ray` that KubeRay runs beside it.
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=off \
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# torch would send some products to Triton, which needs a C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
CMD ["treetune", "--help"]
