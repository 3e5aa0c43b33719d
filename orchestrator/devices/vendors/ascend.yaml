# Huawei Ascend NPUs, with CANN. What is leased is a chip; a board holds up to four.
activate: |
  if [ -n "${BASH_VERSION:-}" ] && [ -f /usr/local/Ascend/ascend-toolkit/set_env.sh ]; then
    . /usr/local/Ascend/ascend-toolkit/set_env.sh || true
  fi
compilers: [bisheng]
sdk_version: >-
  cat "${ASCEND_HOME_PATH:-/usr/local/Ascend/ascend-toolkit/latest}"/*/ascend_toolkit_install.info 2>/dev/null
  | sed -n 's/^version=//p' | sed -n 1p
# No arch_flag: builds name the chip (SOC_VERSION) as often as the core (--npu-arch), and no one flag takes both.
source_suffix: .asc
arch_example: ascend910b1
arch_pattern: 'dav-\w+|(?P<family>[Aa]scend\d+[\w-]*)'
archs:
  '^(?:Ascend)?(910B\d|310P\d)$': 'ascend\1'
arch_env:
  SOC_VERSION: {'[Aa]scend\d.*': "{arch}"}
runtime_libraries: [libascendcl.so*, libacl_*.so*, libascend_hal.so*, libnnopbase.so*, libopapi*.so*, libatb.so*,
                    libhccl.so*, libtorch_npu.so]

tool_folders: [/usr/local/bin, /usr/local/sbin]
id: "{pci}-chip{chip}" # chips of one board can share an address
listings:
  - command: npu-smi info
    format: table
    records: 'NPU +Name'
    driver: 'Version: *(\S+)'
    facts:
      index: [Phy-ID, Device, NPU]
      board: NPU
      chip: Chip
      pci: Bus-Id
      model: Name
      memory: [HBM-Usage.*, Memory-Usage.*]
      utilization: AICore.*
processes:
  command: npu-smi info
  format: table
  records: 'NPU +Chip .*Process id'
  facts: {board: NPU, chip: Chip, pid: Process id}
idle: {memory_mib: 3600} # an idle chip has up to 3,440 MiB in use

visible_env: [ASCEND_RT_VISIBLE_DEVICES]
toolkit: {runtime: ascend, env: [ASCEND_VISIBLE_DEVICES], none: "", cdi: ["huawei.com/npu={index}"]}
nodes:
  card: ["/dev/davinci{minor}"]
  shared: [/dev/davinci_manager, /dev/devmm_svm, /dev/hisi_hdc]
  minor_is_index: true # the index is the physical id
  mounts:
    - /usr/local/Ascend/driver
    - /usr/local/dcmi
    - /usr/local/bin/npu-smi
    - /usr/local/sbin/npu-smi
    - /etc/ascend_install.info

count_call: {libraries: [libascendcl.so], function: aclrtGetDeviceCount}
