# AMD GPUs, with ROCm.
activate: |
  if [ -d /opt/rocm/bin ] && ! command -v hipcc >/dev/null; then export PATH="$PATH:/opt/rocm/bin"; fi
compilers: [hipcc]
sdk_version: cat "${ROCM_PATH:-/opt/rocm}/.info/version" 2>/dev/null || hipconfig --version 2>/dev/null
arch_flag: --offload-arch={arch}
source_suffix: .hip
arch_example: gfx942
arch_pattern: '(?:(?P<family>gfx[0-9a-f]{3,4})|gfx[\d-]+generic)(?::\w+[+-])*'
arch_groups:
  gfx9-generic: gfx90[02469c]
  gfx9-4-generic: gfx9[45]\d
  gfx10-1-generic: gfx101\d
  gfx10-3-generic: gfx103\d
  gfx11-generic: gfx11[05]\d
  gfx12-generic: gfx120\d
arch_env: {PYTORCH_ROCM_ARCH: "{arch}", HCC_AMDGPU_TARGET: "{arch}", GPU_ARCHS: "{arch}"}
runtime_libraries: [libamdhip64.so*, libhsa-runtime64.so*, libhip*.so*, librocblas.so*, librccl.so*, libMIOpen.so*,
                    libc10_hip.so, libtorch_hip.so]
backend_advice: PyTorch extensions often need FORCE_CUDA=1 where no card is visible, on ROCm too.

tool_folders: [/opt/rocm/bin]
listings:
  # The arch is left to the kernel: some versions of rocm-smi print gfx1101 as "gfx11001".
  - command: rocm-smi --showuse --showmeminfo vram --showbus --showuniqueid --showproductname --showdriverversion --json
    format: json
    records: card\d+
    foreign: '[DH]CU use' # Hygon ships a rocm-smi too
    facts:
      index: key
      uuid: Unique ID
      pci: PCI Bus
      model: Card Series
      driver: system.Driver version
      memory_used: VRAM Total Used Memory .*
      memory_total: VRAM Total Memory .*
      utilization: GPU use \(%\)
  # Newer releases of ROCm have only this tool.
  - command: amd-smi metric --usage --mem-usage --csv
    format: csv
    records: '^gpu,'
    facts: {index: gpu, memory_used: used_vram, memory_total: total_vram, utilization: [gfx_activity, gfx_usage]}
addresses:
  command: amd-smi list --csv
  format: csv
  records: '^gpu,'
  facts: {index: gpu, pci: gpu_bdf}
kfd: true
idle: {memory_mib: 400}

visible_env: [ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES]
visible_env_nested: true
visible_env_aliases: {HIP_VISIBLE_DEVICES: CUDA_VISIBLE_DEVICES}
toolkit: {runtime: amd, env: [AMD_VISIBLE_DEVICES], device: "{uuid}", none: none, cdi: ["amd.com/gpu={index}"]}
nodes:
  drm: true
  shared: [/dev/kfd]

count_call:
  libraries: [libamdhip64.so, /opt/rocm/lib/libamdhip64.so, libamdhip64.so.7, libamdhip64.so.6, libamdhip64.so.5]
  function: hipGetDeviceCount
  address: hipDeviceGetPCIBusId
count_advice: Check that the image's ROCm supports this card, and that the container's user may open /dev/kfd.
