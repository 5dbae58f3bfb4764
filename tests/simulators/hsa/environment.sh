# shellcheck shell=bash
# Sourced by tests/simulate: puts the stand-in for libhsakmt under ROCR.
#
#   KRN_SIMULATOR_NO_PCIE_ATOMICS=1  presents a machine whose bus carries no atomics
#   KRN_SIMULATOR_HOST_DOORBELLS=1   presents a driver that lets only the host ring a doorbell
#   KRN_SIMULATOR_IGNORE_BARRIERS=1  drops barriers, to show that the tests notice

if [[ ! -e $KRN_BUILD_DIR/simulators/hsa/libhsakmt.so.1 ]]; then
    echo "error: the AMD simulator is not built: install libhsakmt-dev, and build the target hsa_simulator" >&2
    exit 1
fi
export LD_LIBRARY_PATH=$KRN_BUILD_DIR/simulators/hsa${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

# There are no DMA engines, so ROCR copies with its own kernels.
export HSA_ENABLE_SDMA=0
# Each allocation is mapped by itself, so an access past its last page, or after it is freed, is a fault.
export HSA_DISABLE_FRAGMENT_ALLOCATOR=1
