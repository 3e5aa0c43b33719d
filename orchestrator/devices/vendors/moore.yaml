# Moore Threads GPUs, with MUSA.
activate: |
  if [ -d "${MUSA_HOME:-/usr/local/musa}/bin" ]; then
    export MUSA_HOME="${MUSA_HOME:-/usr/local/musa}"
    command -v mcc >/dev/null || export PATH="$PATH:$MUSA_HOME/bin"
  fi
  # libmusa.so needs the driver's libsrv_um_MUSA.so, to link as well as to load.
  for _folder in "${MUSA_HOME:-/usr/local/musa}/lib" /usr/lib/*-linux-gnu/musa; do
    if [ -d "$_folder" ]; then export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$_folder"; fi
  done
compilers: [mcc]
sdk_version: musa_version_query 2>/dev/null | sed -n 's/.*"version":[[:space:]]*"\([^"]*\)".*/\1/p' | sed -n 1p
arch_flag: --offload-arch={arch}
source_suffix: .mu
arch_example: mp_31
arch_pattern: '(?P<family>mp_\d+)'
archs:
  'S80$|S3000': mp_21
  'S4000': mp_22
  'S5000': mp_31
arch_env:
  TORCH_MUSA_ARCH_LIST: {'mp_(\d+)': '\1'}
  MTGPU_TARGET: "{arch}"
runtime_libraries: [libmusa.so*, libmusart.so*, libmublas*.so*, libmudnn*.so*, libmccl.so*, libmusa_python.so*]
backend_advice: PyTorch extensions often need FORCE_MUSA=1 where no card is visible.

listings:
  - command: mthreads-gmi -q --json
    format: json
    records: GPU
    facts:
      index: Index
      uuid: GPU UUID
      pci: PCI.Bus ID
      model: Product Name
      driver: Driver Version
      memory_used: FB Memory Usage.Used
      memory_total: FB Memory Usage.Total
      utilization: Utilization.Gpu
  - command: mthreads-gmi
    format: table
    records: '^ID +Name'
    driver: 'Driver Version: *(\S+)'
    facts: {index: ID, pci: PCIe, model: Name, memory: Mem, utilization: "%GPU"}
processes:
  command: mthreads-gmi
  format: table
  records: '^ID +PID '
  facts: {index: ID, pid: PID}
idle: {memory_mib: 128}

visible_env: [MUSA_VISIBLE_DEVICES]
methods: [runtime, cdi, nodes] # images may need the libraries that the runtime brings
toolkit:
  runtime: mthreads
  env: [MTHREADS_VISIBLE_DEVICES]
  extra_env: {MTHREADS_DRIVER_CAPABILITIES: "compute,utility"}
  cdi: ["mthreads.com/gpu={index}"]
nodes:
  card: ["/dev/mtgpu.{minor}"]
  drm: true
  minor_is_index: true
  mounts: [/usr/bin/mthreads-gmi, /usr/lib/x86_64-linux-gnu/musa, /usr/lib/aarch64-linux-gnu/musa]
  libraries: [libmusa.so*, lib*_MUSA.so*]

count_call:
  libraries: [libmusart.so, /usr/local/musa/lib/libmusart.so]
  function: musaGetDeviceCount
  address: musaDeviceGetPCIBusId
count_advice: The image's MUSA must match the host's driver. Moore Threads' container toolkit brings all of the driver.
