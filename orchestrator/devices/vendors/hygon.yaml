# Hygon DCUs, with DTK. Older tools say DCU where newer ones say HCU.
activate: |
  if [ -n "${BASH_VERSION:-}" ] && [ -f /opt/dtk/env.sh ]; then . /opt/dtk/env.sh || true; fi
compilers: [hipcc, dcc]
sdk_version: cat "${DTKROOT:-/opt/dtk}/.dtk_version" 2>/dev/null
arch_flag: --offload-arch={arch}
source_suffix: .hip
arch_example: gfx936
arch_pattern: '(?P<family>gfx[0-9a-f]{3,4})(?::\w+[+-])*'
archs:
  'K100.AI': gfx928
  'BW1000': gfx936
arch_env: {PYTORCH_ROCM_ARCH: "{arch}", HCC_AMDGPU_TARGET: "{arch}", HYGON_ARCH: "{arch}"}
runtime_libraries: [libgalaxyhip.so*, libamdhip64.so*, libhsa-runtime64.so*, libhip*.so*, librocblas.so*, librccl.so*,
                    libMIOpen.so*, libcudart.so*, libcublas*.so*, libc10_hip.so, libtorch_hip.so]
backend_advice: PyTorch extensions often need FORCE_CUDA=1 where no card is visible, on DTK too.

tool_folders: [/opt/hyhal/bin, /usr/local/hyhal/bin, /opt/dtk/bin]
listings:
  - command: hy-smi --showuse --showmeminfo vram --showbus --showproductname --json
    format: json
    records: card\d+
    facts:
      index: key
      pci: PCI Bus
      model: Card Series
      memory_used: vram Total Used Memory .*
      memory_total: vram Total Memory .*
      utilization: '[DH]CU use \(%\)'
  - command: hy-smi
    format: table
    records: '^[DH]CU .*VRAM%'
    facts: {index: "[DH]CU", memory_percent: VRAM%, utilization: "[DH]CU%"}
addresses:
  command: hy-smi --showbus
  format: pattern
  records: '[DH]CU\[(?P<index>\d+)\]\s*: PCI Bus: *(?P<pci>\S+)'
  facts: {index: index, pci: pci}
processes:
  command: hy-smi --showpids
  format: pattern
  records: '\bPID: *(?P<pid>\d+)(?:(?!\bPID:)[\s\S])*?[DH]CU Index:(?P<index>.*)'
  facts: {index: index, pid: pid}
  optional: true
driver_files: [/sys/module/hycu/version, /sys/module/hydcu/version]
idle: {memory_mib: 128}

visible_env: [ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES]
visible_env_nested: true
toolkit:
  runtime: hcu
  env: [HCU_VISIBLE_DEVICES, DCU_VISIBLE_DEVICES]
  device: "{pci}"
  cdi: ["hygon.com/hcu={index}", "hygon.cn/hcu={index}", "hygon.com/dcu={index}"]
nodes:
  drm: true
  shared: [/dev/kfd, /dev/mkfd]
  mounts: [/opt/hyhal]

count_call: {libraries: [libamdhip64.so, /opt/dtk/lib/libamdhip64.so], function: hipGetDeviceCount}
