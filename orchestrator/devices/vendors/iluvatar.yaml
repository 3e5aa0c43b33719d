# Iluvatar GPUs, with CoreX. Its clang++ is the compiler; its nvcc is only a script.
activate: |
  if [ -d /usr/local/corex/bin ]; then
    export COREX_ROOT="${COREX_ROOT:-/usr/local/corex}"
    case ":$PATH:" in *:/usr/local/corex/bin:*) ;; *) export PATH="/usr/local/corex/bin:$PATH" ;; esac
    # Images set these only for an interactive shell.
    export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/corex/lib64"
    if [ -d /usr/local/corex/lib64/python3/dist-packages ]; then
      export PYTHONPATH="${PYTHONPATH:-/usr/local/corex/lib64/python3/dist-packages}"
    fi
  fi
compilers: [/usr/local/corex/bin/clang++]
sdk_version: readlink /usr/local/corex 2>/dev/null | sed -n 's/.*corex-//p'
arch_flag: --cuda-gpu-arch={arch}
source_suffix: .cu
language_flags: [-x, ivcore, --cuda-path=/usr/local/corex]
arch_example: ivcore11
arch_pattern: '(?P<family>ivcore\d+)'
archs:
  'BI-V100': ivcore10
  'BI-V150': ivcore11
runtime_libraries: [libcuda.so*, libcudart.so*, libcublas*.so*, libcudnn*.so*, libcuinfer.so*, libixthunk.so*]

tool_folders: [/usr/local/corex/bin]
listings:
  - command: ixsmi
    format: table
    records: Bus-Id
    driver: 'Driver Version: *(\S+)'
    facts: {index: GPU, pci: Bus-Id, model: Name, memory: Memory-Usage, utilization: GPU-Util}
  - command: >-
      ixsmi --format=csv,noheader --query-gpu=index,name,memory.total,memory.used,utilization.gpu,gpu_bus_id
    format: csv
    columns: [index, name, memory.total, memory.used, utilization.gpu, gpu_bus_id]
    facts:
      index: index
      pci: gpu_bus_id
      model: name
      memory_used: memory.used.*
      memory_total: memory.total.*
      utilization: utilization.gpu.*
processes:
  command: ixsmi
  format: table
  records: 'GPU +PID '
  facts: {index: GPU, pid: PID}
idle: {memory_mib: 200}

visible_env: [CUDA_VISIBLE_DEVICES]
methods: [runtime, cdi, nodes]
toolkit: {runtime: iluvatar, env: [IX_VISIBLE_DEVICES], cdi: ["iluvatar.com/gpu={index}"]}
nodes:
  card: ["/dev/iluvatar{minor}"]
  optional: [/dev/itrctl]
  minor:
    - {command: "ixsmi -q -i {index}", pattern: 'Minor Number\s*:\s*(\d+)'}
  libraries: [libixthunk.so*, libcuda.so*, libixml.so*]
  library_folders: [/usr/local/corex/lib64, /usr/local/corex/lib]

count_call:
  libraries: [libcudart.so, /usr/local/corex/lib64/libcudart.so]
  function: cudaGetDeviceCount
  address: cudaDeviceGetPCIBusId
count_advice: The image's CoreX must match the host's driver.
