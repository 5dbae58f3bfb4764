# shellcheck shell=bash
# Sourced by tests/simulate: the real wgpu-native and Vulkan loader, on Mesa's lavapipe, which runs kernels on the CPU.

webgpu=$("$(dirname "${BASH_SOURCE[0]}")/../../../tools/environment" webgpu) || {
  status=$?
  [[ ${CI:-} == true ]] && exit 1
  exit $status
}

export KRN_WGPU_DIR=$webgpu/lib
export VK_DRIVER_FILES=$webgpu/share/vulkan/icd.d/lvp_icd.x86_64.json VK_LOADER_LAYERS_DISABLE='~implicit~'
# A sub-group is one vector, and krn uses none of under 8 lanes.
export LP_NATIVE_VECTOR_WIDTH=256
export MESA_SHADER_CACHE_DIR=${MESA_SHADER_CACHE_DIR-$KRN_BUILD_DIR/lavapipe-cache}
# Mesa needs its own, newer copy of a library that krn would load first.
export LD_PRELOAD=$webgpu/lib/libstdc++.so.6${LD_PRELOAD:+:$LD_PRELOAD}
