# krn_add_kernels(<target> SOURCE <file.krn> TARGETS <sm_90|gfx942|spirv|cpu>...
#                 [NAME <name>] [KERNELS <kernel>...] [GENERICS <NAME=VALUE>...]
#                 [INCLUDE_DIRECTORIES <folder>...] [OPTIONS <flag>...] [EMBED])
#
# Compiles the source to <name>.krnb in the current build folder, again whenever it or an import changes. The target
# gets <name>.hpp, with typed wrappers, on its include path, and links krn::runtime. With EMBED the bundle becomes part
# of the target, and <name>::bundle() gives its bytes. The name defaults to the source's.
cmake_policy(PUSH)
cmake_policy(VERSION 3.20...3.25)

function(krn_add_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "EMBED" "SOURCE;NAME" "TARGETS;KERNELS;GENERICS;INCLUDE_DIRECTORIES;OPTIONS")
  if(ARG_UNPARSED_ARGUMENTS OR NOT ARG_SOURCE OR NOT ARG_TARGETS)
    message(FATAL_ERROR "usage: krn_add_kernels(<target> SOURCE <file.krn> TARGETS <target>... [EMBED] ...)")
  endif()
  cmake_path(ABSOLUTE_PATH ARG_SOURCE NORMALIZE)
  if(NOT ARG_NAME)
    cmake_path(GET ARG_SOURCE STEM ARG_NAME)
  endif()
  foreach(folder IN LISTS ARG_INCLUDE_DIRECTORIES)
    cmake_path(ABSOLUTE_PATH folder NORMALIZE)
    list(APPEND ARG_OPTIONS -I ${folder})
  endforeach()
  list(JOIN ARG_TARGETS "," targets)

  set(bundle ${CMAKE_CURRENT_BINARY_DIR}/${ARG_NAME}.krnb)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${ARG_NAME}.generated)
  file(MAKE_DIRECTORY ${generated})
  set(outputs ${bundle} ${generated}/${ARG_NAME}.hpp)
  if(ARG_EMBED)
    list(APPEND outputs ${generated}/${ARG_NAME}.cpp)
    list(APPEND ARG_OPTIONS --embed ${generated}/${ARG_NAME}.cpp)
  endif()
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND krn::krn compile ${ARG_SOURCE} ${ARG_KERNELS} ${ARG_GENERICS} --target ${targets} -o ${bundle}
            --header ${generated}/${ARG_NAME}.hpp --depfile ${generated}/${ARG_NAME}.d ${ARG_OPTIONS}
    DEPENDS ${ARG_SOURCE} krn::krn krn::jit
    DEPFILE ${generated}/${ARG_NAME}.d
    COMMENT "Compiling kernels ${ARG_NAME}.krnb"
    VERBATIM)
  target_sources(${target} PRIVATE ${outputs})
  target_include_directories(${target} PRIVATE ${generated})
  # A property, since target_link_libraries would force one of its two forms on the caller.
  set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES krn::runtime)
endfunction()

cmake_policy(POP)
