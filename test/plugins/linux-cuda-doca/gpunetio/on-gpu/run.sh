#!/bin/bash
# Usage: run.sh LOG_FOLDER, from the folder that scripts/gpunetio-bundle.mjs packed.
# Runs farbuf's kernels and host code on this machine's GPU, against the software NIC. A failure stops no other step.
set -u
logs=$(realpath "$1")
here=test/plugins/linux-cuda-doca/gpunetio/on-gpu
export HOME=$PWD/home FARBUF_KEY=$(printf 'ab%.0s' {1..32}) PATH=$PWD:$PATH:/usr/local/cuda/bin
with_nic=(env FAKE_VERBS_DEVICES=1 "LD_LIBRARY_PATH=$PWD/build/stand-ins/doca:$PWD/build/stand-ins/fabric:${LD_LIBRARY_PATH-}")

# step LOG SECONDS COMMAND...
step() {
  local log=$logs/$1.log seconds=$2 start=$SECONDS
  shift 2
  timeout -k 2 "$seconds" "$@" >>"$log" 2>&1
  echo "exit $? after $((SECONDS - start)) s" >>"$log"
}

rate() { step rate 20 ./posting_rate native/gpunetio/kernels.ptx; }

cases() { step cases 60 farbuf run $here/cases.js "$PWD/kernels"; }

conformance() {
  step conformance 60 "${with_nic[@]}" farbuf plugin test linux-cuda-doca --grep '^gpunetio cuda:0 to cuda:0'
}

other_routes() {
  step routes 40 "${with_nic[@]}" farbuf plugin test linux-cuda-doca --light --grep '^gpunetio cuda:0 to (host|cuda-host)'
}

# API errors are not reported, since farbuf counts a kernel's parameters by querying until the driver returns an error.
sanitize() {
  step "$1" 50 "${with_nic[@]}" compute-sanitizer --tool "$1" --error-exitcode 9 --report-api-errors no \
    farbuf run $here/every-kernel.js kernels
}

bench() {
  step bench 15 "${with_nic[@]}" farbuf bench --transport gpunetio --memory cuda:0 --pages 20000x256 --duration 1
}

vulkan() {
  local icd=/usr/local/nvidia/share/vulkan/icd.d/nvidia_icd.json
  [ -f $icd ] && export VK_DRIVER_FILES=$icd
  step cases 20 env "LD_LIBRARY_PATH=$PWD/vulkan:${LD_LIBRARY_PATH-}" ./vulkan_owner \
    farbuf run test/plugins/linux-cuda-doca/adopt-opaque.js
}

nvidia-smi --query-gpu=name,driver_version --format=csv,noheader >"$logs/rate.log"
rate
bench
(cases; vulkan) &
conformance &
other_routes &
sanitize memcheck &
sanitize racecheck &
sanitize synccheck &
wait
tail -n 4 "$logs"/*.log
