# Huawei Ascend NPUs, with CANN. What is leased is a chip; a board holds up to four.
activate: |
  if [ -n "${BASH_VERSION:-}" ] && [ -f /usr/local/Ascend/ascend-toolkit/set_env.sh ]; then
    . /usr/local/Ascend/ascend-toolkit/set_env.sh || true
  fi
  # CANN's libraries need the driver's libascend_hal.so. To compile without a driver, CANN has a stub of it in devlib.
  if [ -d /usr/local/Ascend/driver/lib64 ]; then
    _folders="/usr/local/Ascend/driver/lib64 /usr/local/Ascend/driver/lib64/common /usr/local/Ascend/driver/lib64/driver"
  else
    _folders="/usr/local/Ascend/ascend-toolkit/latest/$(uname -m)-linux/devlib"
  fi
  for _folder in $_folders; do
    if [ -d $_folder ]; then export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$_folder"; fi
  done
compilers: [bisheng, ccec]
sdk_version: >-
  cat "${ASCEND_HOME_PATH:-/usr/local/Ascend/ascend-toolkit/latest}"/*/ascend_toolkit_install.info 2>/dev/null
  | sed -n 's/^version=//p' | sed -n 1p
# No arch_flag: builds name the chip (SOC_VERSION) as often as the core (--npu-arch), and no one flag takes both.
source_suffix: .asc
arch_example: ascend910b1
arch_pattern: 'dav-\w+|(?P<family>[Aa]scend\d+[\w-]*)'
archs:
  '^(?:Ascend)?(910B\dC?|910B\d-\d|910ProA|910A|310|310P\d)$': 'ascend\1'
arch_groups: {dav-2201: 'ascend910b\d.*|ascend910_93\d+'}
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
  optional: [/dev/dvpp_cmdlist, /dev/uburma, /dev/ummu]
  minor_is_index: true
  mounts:
    - /usr/local/Ascend/driver
    - /usr/local/dcmi
    - /usr/local/bin/npu-smi
    - /usr/local/sbin/npu-smi
    - /etc/ascend_install.info
    - /etc/hccl_rootinfo.json

count_call: {libraries: [libascendcl.so], function: aclrtGetDeviceCount}
count_advice: >-
  A running container that has a chip's node, even an idle one, locks other containers out (errors -8020 and -8005).
