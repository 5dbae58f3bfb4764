# The Python package. After a build it can be imported with PYTHONPATH=build/python.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

set(package ${PROJECT_BINARY_DIR}/python/krn)
file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
add_library(krn_python MODULE ${sources})
add_dependencies(krn_python krn)
set_target_properties(krn_python PROPERTIES PREFIX "" OUTPUT_NAME _native.abi3 LIBRARY_OUTPUT_DIRECTORY ${package}
                                            INSTALL_RPATH $ORIGIN/lib BUILD_WITH_INSTALL_RPATH ON)
target_compile_definitions(krn_python PRIVATE Py_LIMITED_API=0x030A0000 KRN_VERSION="${PROJECT_VERSION}")
target_include_directories(krn_python PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(krn_python SYSTEM PRIVATE ${Python_INCLUDE_DIRS} ${KRN_DLPACK_INCLUDE_DIR})
target_link_libraries(krn_python PRIVATE krn_jit)
# Only the old kind of search path lets the interpreter's own count too. Without that, importing krn in a conda
# environment loads the system's C++ library, which is then too old for PyTorch.
foreach(library krn_python krn_jit krn_runtime)
  target_link_options(${library} PRIVATE LINKER:--disable-new-dtags)
endforeach()

file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS krn/*.py krn/*.pyi krn/py.typed)
foreach(original IN LISTS modules ITEMS ../../bin ../../lib)
  cmake_path(GET original FILENAME name)
  file(CREATE_LINK ${original} ${package}/${name} SYMBOLIC)
endforeach()

# The package holds the command and the libraries. A wheel cannot hold links, so each library has its one needed name.
set(part COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${modules} DESTINATION krn ${part})
install(TARGETS krn_python LIBRARY DESTINATION krn ${part})
install(TARGETS krn krn-spirv RUNTIME DESTINATION krn/bin ${part})
foreach(library krn_jit krn_runtime)
  install(PROGRAMS $<TARGET_FILE:${library}> DESTINATION krn/lib RENAME $<TARGET_SONAME_FILE_NAME:${library}> ${part})
endforeach()
