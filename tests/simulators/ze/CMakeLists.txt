find_package(OpenCL REQUIRED)
find_library(KRN_SPIRV_TOOLS SPIRV-Tools REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(krn_ze_simulator MODULE ${sources})
target_include_directories(krn_ze_simulator PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(krn_ze_simulator PRIVATE OpenCL::OpenCL krn_driver_opencl ${KRN_SPIRV_TOOLS})
krn_precompile(krn_ze_simulator)
# The loader closes its drivers as the process ends, while this one's thread still waits for work.
target_link_options(krn_ze_simulator PRIVATE LINKER:-z,nodelete LINKER:--exclude-libs,ALL)
