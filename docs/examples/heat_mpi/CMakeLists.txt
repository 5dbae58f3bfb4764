cmake_minimum_required(VERSION 3.25)
project(heat_mpi CXX)

find_package(krn REQUIRED COMPONENTS mpi)
add_executable(heat_mpi main.cpp)
target_link_libraries(heat_mpi PRIVATE krn::jit krn::mpi)
