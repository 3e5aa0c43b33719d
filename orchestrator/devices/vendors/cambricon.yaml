# Cambricon MLUs, with Neuware.
activate: |
  if [ -d "${NEUWARE_HOME:-/usr/local/neuware}/bin" ]; then
    export NEUWARE_HOME="${NEUWARE_HOME:-/usr/local/neuware}"
    command -v cncc >/dev/null || export PATH="$PATH:$NEUWARE_HOME/bin"
    export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$NEUWARE_HOME/lib64"
  fi
compilers: [cncc]
sdk_version: cat "${NEUWARE_HOME:-/usr/local/neuware}/version.txt" 2>/dev/null
arch_flag: --bang-mlu-arch={arch}
source_suffix: .mlu
arch_example: mtp_592
arch_pattern: '(?P<family>m?tp_\d+)'
archs:
  'MLU370': mtp_372
  'MLU590': mtp_592
arch_env:
  TORCH_BANG_ARCH_LIST: {'mtp_(\d)\d\d': '\1.0'}
runtime_libraries: [libcnrt.so*, libcndrv.so*, libcnnl*.so*, libcncl.so*, libtorch_mlu*.so]

listings:
  - command: cnmon
    format: table
    records: 'Card +VF ' # version 4 has no Bus-Id
    driver: 'Driver v(\S+)'
    facts: {index: Card, pci: Bus-Id, model: Name, driver: Driver, memory: Memory-Usage, utilization: Util}
processes:
  command: cnmon
  format: table
  records: 'Card .* PID '
  facts: {index: Card, pid: PID}
driver_files: [/sys/module/cambricon_drv/version]
idle: {memory_mib: 128}

visible_env: [MLU_VISIBLE_DEVICES]
toolkit: {runtime: cambricon, env: [CAMBRICON_VISIBLE_DEVICES], none: "", cdi: ["cambricon.com/mlu=mlu-{index}"]}
nodes:
  card: ["/dev/cambricon_dev{minor}"]
  shared: [/dev/cambricon_ctl]
  optional:
    - /dev/cambricon_gdr
    - /dev/cambricon_ipcm{minor}
    - /dev/cambr-msgq:{minor}
    - /dev/cambr-rpc:{minor}
    - /dev/cmsg_ctrl{minor}
    - /dev/commu{minor}
  minor:
    - {file: "/proc/driver/cambricon/mlus/{pci}/information", pattern: 'inode path: */dev/cambricon_dev(\d+)'}
  minor_is_index: true
  mounts: [/usr/bin/cnmon]

count_call:
  libraries: [libcnrt.so, /usr/local/neuware/lib64/libcnrt.so]
  function: cnrtGetDeviceCount
  address: cnrtDeviceGetPCIBusId
