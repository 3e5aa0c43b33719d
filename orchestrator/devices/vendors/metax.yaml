# MetaX GPUs, with MACA.
activate: |
  if [ -d "${MACA_PATH:-/opt/maca}" ]; then
    export MACA_PATH="${MACA_PATH:-/opt/maca}"
    export CUCC_PATH="${CUCC_PATH:-$MACA_PATH/tools/cu-bridge}"
    export PATH="$PATH:$MACA_PATH/mxgpu_llvm/bin:$MACA_PATH/bin:$CUCC_PATH/tools:$CUCC_PATH/bin"
    export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$MACA_PATH/lib:$MACA_PATH/mxgpu_llvm/lib"
    # MetaX's images keep their Python in a folder that is not on their PATH.
    command -v python3 >/dev/null || export PATH="$PATH:/opt/conda/bin"
  fi
compilers: [mxcc, cucc]
sdk_version: cat "${MACA_PATH:-/opt/maca}/Version.txt" 2>/dev/null
arch_flag: --offload-arch={arch}
language_flags: [-x, maca]
arch_example: xcore1000
arch_pattern: '(?P<family>xcore\d+)'
archs:
  'C500$': xcore1000
arch_env: {CUCC_TARGETS: "{arch}"}
runtime_libraries: [libmcruntime.so*, libruntime_cu.so*, libsymbol_cu.so*, libmcblas*.so*, libmcdnn.so*, libmccl.so*]

tool_folders: [/opt/mxdriver/bin, /opt/maca/bin]
listings:
  - command: mx-smi
    format: table
    records: Bus-id
    driver: 'Driver Version: *(\S+)'
    facts: {index: GPU, pci: Bus-id, model: Name, memory: Memory-Usage, utilization: GPU-Util}
processes:
  command: mx-smi
  format: table
  records: 'GPU +PID '
  facts: {index: GPU, pid: PID}
idle: {memory_mib: 1024} # an idle card has over 800 MiB in use

visible_env: [MACA_VISIBLE_DEVICES, CUDA_VISIBLE_DEVICES]
toolkit: {cdi: ["metax-tech.com/gpu={index}"]}
nodes:
  drm: true
  shared: [/dev/mxcd]
  optional: [/dev/mxnd, /dev/mxgd]
ulimits: {memlock: -1}

count_call:
  libraries: [libmcruntime.so, /opt/maca/lib/libmcruntime.so]
  function: mcGetDeviceCount
  address: mcDeviceGetPCIBusId
count_advice: "Public jobs for MetaX run with `ulimits: {memlock: -1, stack: 67108864}`, and some with `ipc: host`."
