#!/usr/bin/env bash
# Times everything on one GPU, tries XLA's options on our side, and runs the whole test suite there.
# usage: benchmarks/gpu.sh [OUTPUT_DIRECTORY], with ".[cuda,test]", rbms and learnergy installed
set -uo pipefail
out=$(realpath -m "${1:-runs/gpu}")
cd "$(dirname "$0")/.." && mkdir -p "$out"
export XLA_PYTHON_CLIENT_PREALLOCATE=false
status=0

nvidia-smi --query-gpu=name,driver_version --format=csv || exit
timeout 240 python benchmarks/speed.py --device=gpu --out="$out/speed.csv" | tee "$out/speed.txt" || status=1

buffers=--xla_gpu_enable_command_buffer=FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,WHILE,CONDITIONAL
for option in "XLA_FLAGS=$buffers" "XLA_FLAGS=$buffers --xla_gpu_command_buffer_unroll_loops=true" \
  XLA_FLAGS=--xla_gpu_enable_while_loop_double_buffering=true JAX_DEFAULT_MATMUL_PRECISION=F16_F16_F32; do
  echo "$option"
  env "$option" timeout 25 python benchmarks/speed.py --device=gpu --who=function --jobs='^(training, 784×500, 60,|gibbs)'
done | tee "$out/options.txt"

JAX_PLATFORMS=cuda,cpu timeout 240 python -m pytest -q -n 12 | tee "$out/tests.txt" || status=1
exit $status
