# Hygon DCUs, with DTK. Older tools say DCU where newer ones say HCU.
activate: |
  # Linking needs the driver's HSA runtime. Some DTK releases carry a copy, for hosts without the driver.
  if [ ! -e /opt/hyhal ] && [ -d /opt/dtk/.hyhal ]; then ln -s /opt/dtk/.hyhal /opt/hyhal 2>/dev/null || true; fi
  for _script in /opt/dtk/env.sh /opt/hyhal/env.sh; do
    if [ -n "${BASH_VERSION:-}" ] && [ -f $_script ]; then . $_script || true; fi
  done
  for _folder in /opt/hyhal/lib /usr/local/hyhal/lib /opt/dtk/.hyhal/lib; do
    if [ -d $_folder ]; then export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$_folder"; break; fi
  done
compilers: [hipcc, dcc, nvcc, /opt/dtk/cuda/bin/nvcc, /opt/dtk/cuda/cuda/bin/nvcc] # nvcc is DTK's own
sdk_version: cat "${DTKROOT:-/opt/dtk}/.dtk_version" 2>/dev/null
arch_flag: --offload-arch={arch}
source_suffix: .hip
arch_example: gfx936
arch_pattern: '(?P<family>gfx[0-9a-f]{3,4})(?::\w+[+-])*'
archs: # where the kernel does not tell
  'Z100L?$': gfx906
  'K100(_LC)?$': gfx926
  'K100.?AI|K500SM_AI': gfx928
  'BW(100|200|1000)?$': gfx936
  'BW110\d$': gfx938
arch_env: {PYTORCH_ROCM_ARCH: "{arch}", HCC_AMDGPU_TARGET: "{arch}", HYGON_ARCH: "{arch}"}
runtime_libraries: [libgalaxyhip.so*, libamdhip64.so*, libhsa-runtime64.so*, libhip*.so*, librocblas.so*, librccl.so*,
                    libMIOpen.so*, libcudart.so*, libcublas*.so*, libc10_hip.so, libtorch_hip.so]
backend_advice: PyTorch extensions often need FORCE_CUDA=1 where no card is visible, on DTK too.

tool_folders: [/opt/hyhal/bin, /usr/local/hyhal/bin, /opt/dtk/bin]
tool_aliases: {hy-smi: rocm-smi} # DTK 23.10
listings:
  - command: hy-smi --showuse --showmeminfo vram --showbus --showproductname --json
    format: json
    records: card\d+
    foreign: 'GPU use' # AMD's rocm-smi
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
kfd: true
idle: {memory_mib: 128}

visible_env: [ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES]
visible_env_nested: true
visible_env_aliases: {HIP_VISIBLE_DEVICES: CUDA_VISIBLE_DEVICES}
toolkit:
  runtime: hcu
  env: [HCU_VISIBLE_DEVICES, DCU_VISIBLE_DEVICES]
  device: "{pci}"
  cdi: ["hygon.com/hcu={index}", "hygon.cn/hcu={index}", "hygon.com/dcu={index}"]
nodes:
  drm: true
  shared: [/dev/kfd]
  optional: [/dev/mkfd] # hy-smi needs it; programs have run without
  mounts: [/opt/hyhal, /usr/local/hyhal]

count_call:
  libraries: [libamdhip64.so, /opt/dtk/lib/libamdhip64.so]
  function: hipGetDeviceCount
  address: hipDeviceGetPCIBusId
count_advice: >-
  Hygon's container runtime and many of its recipes turn seccomp off, so try `security_options: [seccomp=unconfined]`.
  Check also that the image's DTK suits the host's /opt/hyhal.
