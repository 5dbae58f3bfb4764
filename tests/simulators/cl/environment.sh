# shellcheck shell=bash
# Sourced by tests/simulate: leaves the real OpenCL loader with one real driver, which runs on the CPU.
#
#   KRN_CL=pocl             PoCL from conda-forge (the default)
#   KRN_CL=intel            Intel's runtime for CPUs, as users get it
#   KRN_CL=intel-subgroups  the same, set up so that krn uses its own sub-groups

skip() {
  echo "There is no OpenCL driver to test on: $1" >&2
  [[ ${CI:-} == true ]] && exit 1
  exit 77
}

here=$(dirname "${BASH_SOURCE[0]}")
case ${KRN_CL:=pocl} in
  pocl)
    pocl=$("$here/../../../tools/environment" pocl) || skip "tools/environment cannot install PoCL"
    export OCL_ICD_VENDORS=$pocl/etc/OpenCL/vendors POCL_CACHE_DIR=${POCL_CACHE_DIR:-$KRN_BUILD_DIR/pocl-binaries}
    ;;
  intel | intel-subgroups)
    # shellcheck source=tests/simulators/ze/location.sh
    source "$here/../ze/location.sh"
    [[ -e $opencl_runtime ]] || skip "run tests/simulators/ze/install, which needs micromamba"
    export OCL_ICD_VENDORS=$opencl_runtime
    # The runtime needs its own, newer copies of two libraries that krn would load first.
    export LD_PRELOAD=$opencl_prefix/lib/libstdc++.so.6:$opencl_prefix/lib/libtbb.so.12${LD_PRELOAD:+:$LD_PRELOAD}
    [[ $KRN_CL == intel ]] ||
      export CL_CONFIG_LLVM_OPTIONS="-opt-disable=memcpyopt,sycl-kernel-wg-loop-bound -opt-bisect-verbose=false"
    ;;
  *) echo "error: KRN_CL is pocl, intel or intel-subgroups" >&2 && exit 2 ;;
esac
