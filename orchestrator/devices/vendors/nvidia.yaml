# NVIDIA GPUs, with CUDA.
activate: |
  if [ -d /usr/local/cuda/bin ] && ! command -v nvcc >/dev/null; then export PATH="$PATH:/usr/local/cuda/bin"; fi
compilers: [nvcc]
sdk_version: nvcc --version 2>/dev/null | sed -n 's/.*, V\([0-9.]*\).*/\1/p'
arch_flag: -arch={arch}
source_suffix: .cu
arch_example: sm_90
arch_pattern: '(?:sm|(?P<portable>compute))_(?P<family>\d{1,2})(?P<revision>\d)(?:(?P<exact>a)|f)?'
archs:
  '^(\d+)\.(\d)$': 'sm_\1\2'
arch_env:
  CUDAARCHS: {'sm_(\w+)': '\1', 'compute_(\w+)': '\1-virtual'}
  # PyTorch has no spelling for a family's target, such as sm_100f.
  TORCH_CUDA_ARCH_LIST: {'sm_(\d+)(\da?)f?': '\1.\2', 'compute_(\d+)(\da?)f?': '\1.\2+PTX'}
runtime_libraries: [libcuda.so*, libcudart.so*, libcublas*.so*, libcudnn*.so*, libcufft.so*, libcurand.so*,
                    libcusolver.so*, libcusparse*.so*, libnccl.so*, libnvrtc.so*, libc10_cuda.so, libtorch_cuda.so]
backend_advice: PyTorch extensions often need FORCE_CUDA=1 where no card is visible.

tool_folders: [/usr/local/nvidia/bin]
id: "{uuid}"
listings:
  - command: >-
      nvidia-smi --format=csv,noheader,nounits
      --query-gpu=index,uuid,pci.bus_id,name,driver_version,memory.used,memory.total,utilization.gpu,compute_cap
    format: csv
    columns: [index, uuid, pci.bus_id, name, driver_version, memory.used, memory.total, utilization.gpu, compute_cap]
    facts: &facts
      index: index
      uuid: uuid
      pci: pci.bus_id
      model: name
      driver: driver_version
      arch: compute_cap
      memory_used: memory.used.*
      memory_total: memory.total.*
      utilization: utilization.gpu.*
  # Older drivers refuse the whole query for its compute_cap.
  - command: >-
      nvidia-smi --format=csv,noheader,nounits
      --query-gpu=index,uuid,pci.bus_id,name,driver_version,memory.used,memory.total,utilization.gpu
    format: csv
    columns: [index, uuid, pci.bus_id, name, driver_version, memory.used, memory.total, utilization.gpu]
    facts: *facts
processes:
  command: nvidia-smi --format=csv,noheader,nounits --query-compute-apps=gpu_uuid,pid
  format: csv
  columns: [gpu_uuid, pid]
  facts: {uuid: gpu_uuid, pid: pid}
idle: {memory_mib: 256, models_without_memory: GB10} # it shares the host's

visible_env: [CUDA_VISIBLE_DEVICES]
methods: [runtime, cdi, nodes]
toolkit:
  runtime: nvidia
  env: [NVIDIA_VISIBLE_DEVICES]
  device: "{id}"
  extra_env: {NVIDIA_DRIVER_CAPABILITIES: "compute,utility"}
  cdi: ["nvidia.com/gpu={id}"]
nodes:
  card: ["/dev/nvidia{minor}"]
  shared: [/dev/nvidiactl, /dev/nvidia-uvm]
  optional: [/dev/nvidia-uvm-tools]
  create: nvidia-modprobe -u -c=0 # the first CUDA program after a boot would run it
  minor:
    - {file: "/proc/driver/nvidia/gpus/{pci}/information", pattern: 'Device Minor:\s*(\d+)'}
    - {command: "nvidia-smi -q -i {id}", pattern: 'Minor Number\s*:\s*(\d+)'}
  mounts: [/usr/bin/nvidia-smi, /usr/local/nvidia/bin/nvidia-smi]
  libraries:
    - libcuda.so*
    - libcudadebugger.so*
    - libnvidia-gpucomp.so*
    - libnvidia-ml.so*
    - libnvidia-nvvm*.so*
    - libnvidia-ptxjitcompiler.so*
  library_folders: [/usr/local/nvidia/lib64]

count_call: {libraries: [libcuda.so.1], init: cuInit, function: cuDeviceGetCount, address: cuDeviceGetPCIBusId}
