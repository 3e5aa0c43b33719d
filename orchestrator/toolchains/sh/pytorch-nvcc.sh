# PYTORCH_NVCC. PyTorch calls nvcc by its absolute path, in the toolkit that these rules find.
sb_real=${CUDA_HOME:-$CUDA_PATH}
if [ -n "$sb_real" ]; then sb_real=$sb_real/bin/nvcc; else sb_real=$(command -v nvcc) || sb_real=/usr/local/cuda/bin/nvcc; fi
set -- "$sb_real" "$@"
sb_real=
. /matrix/toolchain/launch
