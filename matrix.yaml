# Builds the library in examples/ for every vendor. `samebuild plan all` lists the entries.
source: examples
default: [quick]

defaults:
  env:
    PYTEST_DISABLE_PLUGIN_AUTOLOAD: 1
  activate: export PATH="$HOME/tools/bin:$PATH" PYTHONPATH="$MATRIX_PREFIX/python:$HOME/tools${PYTHONPATH:+:$PYTHONPATH}"
  build: |
    cmake -S vecops -B build -DCMAKE_BUILD_TYPE="${BUILD_TYPE:-Release}" \
      -DVECOPS_BACKEND=${{ backend }} -DVECOPS_ARCH="$MATRIX_ARCH"
    cmake --build build -j "$MATRIX_JOBS"
  install: |
    cmake --install build --prefix "$MATRIX_PREFIX"
    cp "$MATRIX_PREFIX/lib/libvecops.so" vecops/python/vecops/
    python3 -m build --wheel --no-isolation --outdir dist vecops/python
    python3 -m zipfile --extract dist/*.whl "$MATRIX_PREFIX/python"
  load: |
    python3 -c 'import vecops; print(vecops.BACKEND, "back end, devices:", vecops.device_count())'
    cmake -S consumer -B build-consumer -DCMAKE_PREFIX_PATH="$MATRIX_PREFIX"
    cmake --build build-consumer
    build-consumer/mean
  test:
    unit: ctest --test-dir build --output-on-failure --output-junit "$MATRIX_RESULTS/ctest.xml"
    smoke: python3 -m pytest vecops/tests -m smoke --junitxml "$MATRIX_RESULTS/smoke.xml"
  artifacts: [$MATRIX_PREFIX/lib/*.so, dist/*.whl]
  checks:
    - &interface
      artifact: "*.so"
      exports: [vecops_backend, vecops_axpy_f32, vecops_sum_f32]
      hides: ["*vecops::*"]
      no_undefined: ["*vecops*"]
    - &wheel {artifact: "*.whl", members: [vecops/libvecops.so]}
  timeout: 20m

entries:
  # This machine's own toolchain: no container engine needed.
  - name: host-${{ config }}
    image: host
    axes: {backend: CPU, config: [release, debug]}
    env:
      BUILD_TYPE: ${{ config }}
    tags: [quick]
    compilers: [c++]
    setup: &install-missing-tools |
      missing=$(python3 -I -c 'from importlib.util import find_spec
      print(*(name for name in ("pytest", "build", "setuptools", "wheel") if not find_spec(name)))')
      cmake --version || missing="$missing cmake"
      if [ -n "$missing" ]; then
        # Not through pyenv's shim, which fails after an install because the machine is read-only here.
        python=$(python3 -c 'import sys; print(sys.executable)')
        "$python" -m pip --version || { python3 -m venv /tmp/pip; python=/tmp/pip/bin/python; }
        "$python" -m pip install --no-cache-dir --no-compile --target "$HOME/tools" $missing
      fi

  # Compiling needs no card, so this one holds none and runs no tests.
  - name: host-nvcc-${{ arch }}
    image: host
    vendor: nvidia
    arch: sm_90
    axes: {backend: CUDA}
    tags: [quick]
    optional: true
    compilers: [nvcc]
    setup: *install-missing-tools
    test: {}
    checks: &device-checks
      - *interface
      - *wheel
      - artifact: "*.so"
        archs: ${{ arch }}
        kernels: {"*axpy_kernel*": 3, "*sum_kernel*": 6}

  - name: host-gpu-${{ arch }}
    image: host
    vendor: nvidia
    arch: sm_90
    axes: {backend: CUDA}
    gpu: 1
    compilers: [nvcc]
    checks: *device-checks
    setup: *install-missing-tools

  # The rest run in containers, from the recipes in images/.
  - name: cpu-gcc
    image: {dockerfile: images/cpu/Dockerfile, context: images}
    axes: {backend: CPU}
    env: {CC: gcc, CXX: g++}
    tags: [quick]
    optional: true
    compilers: [g++]

  - name: cpu-clang
    image: {dockerfile: images/cpu/Dockerfile, context: images}
    axes: {backend: CPU}
    env: {CC: clang, CXX: clang++}
    tags: [quick]
    optional: true
    compilers: [clang++]

  - name: nvidia-${{ arch }}
    image: {dockerfile: images/nvidia/Dockerfile, context: images}
    vendor: nvidia
    arch: sm_90
    axes: {backend: CUDA}
    gpu: 1
    compilers: [nvcc]
    checks: *device-checks

  - name: amd-${{ arch }}
    image: {dockerfile: images/amd/Dockerfile, context: images}
    vendor: amd
    arch: gfx942
    axes: {backend: HIP}
    gpu: 1
    compilers: [hipcc]
    checks: *device-checks

  - name: hygon-${{ arch }}
    image: {dockerfile: images/hygon/Dockerfile, context: images}
    vendor: hygon
    arch: gfx936
    axes: {backend: HIP}
    gpu: 1
    compilers: [hipcc]

  - name: metax-${{ arch }}
    image: {dockerfile: images/metax/Dockerfile, context: images}
    vendor: metax
    arch: xcore1000
    axes: {backend: MACA}
    gpu: 1
    compilers: [mxcc]

  - name: moore-${{ arch }}
    image: {dockerfile: images/moore/Dockerfile, context: images}
    vendor: moore
    arch: mp_31
    axes: {backend: MUSA}
    gpu: 1
    compilers: [mcc]

  - name: iluvatar-${{ arch }}
    image: {dockerfile: images/iluvatar/Dockerfile, context: images}
    vendor: iluvatar
    arch: ivcore11
    axes: {backend: COREX}
    gpu: 1
    compilers: [/usr/local/corex/bin/clang++]

  # The example has no kernels in these two vendors' languages. They build its CPU back end in the vendor's image,
  # and their one test copies data through the leased card.
  - name: cambricon-${{ arch }}
    image: {dockerfile: images/cambricon/Dockerfile, context: images}
    vendor: cambricon
    arch: mtp_592
    axes: {backend: CPU}
    device_code: false
    gpu: 1
    test: &card-test python3 -m pytest vecops/tests/test_card.py --junitxml "$MATRIX_RESULTS/card.xml"

  - name: ascend-${{ arch }}
    image: {dockerfile: images/ascend/Dockerfile, context: images}
    vendor: ascend
    arch: ascend910b1
    axes: {backend: CPU}
    device_code: false
    gpu: 1
    test: *card-test
