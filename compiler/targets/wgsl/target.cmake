# The files of library/ become string literals.
file(GLOB wgsl_library CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/library/*.wgsl)
add_custom_command(OUTPUT ${generated}/wgsl_library.inc DEPENDS ${wgsl_library} ${CMAKE_CURRENT_LIST_DIR}/embed.cmake VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DOUTPUT=${generated}/wgsl_library.inc -P ${CMAKE_CURRENT_LIST_DIR}/embed.cmake)
set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/library.cpp APPEND PROPERTY OBJECT_DEPENDS ${generated}/wgsl_library.inc)
