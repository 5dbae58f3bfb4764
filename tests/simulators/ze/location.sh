# shellcheck shell=bash disable=SC2034
# Where the OpenCL runtime lives: outside the source tree, so that every checkout shares it.
opencl_prefix=${KRN_ZE_OPENCL:-${XDG_CACHE_HOME:-$HOME/.cache}/krn-tests/opencl}
opencl_runtime=$opencl_prefix/lib/intel-ocl-cpu/libintelocl.so
