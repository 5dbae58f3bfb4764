# Writes the name and the text of each file of library/ to OUTPUT, as C++ initialisers.
file(GLOB files ${CMAKE_CURRENT_LIST_DIR}/library/*.wgsl)
file(WRITE ${OUTPUT} "")
foreach(file IN LISTS files)
  cmake_path(GET file STEM name)
  file(READ ${file} text)
  file(APPEND ${OUTPUT} "{\"${name}\", R\"wgsl(${text})wgsl\"},\n")
endforeach()
