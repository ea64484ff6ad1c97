# A library with the shape of rocBLAS: host code, and kernels that a Python program makes during the build.
cmake_minimum_required(VERSION 3.21)
project(kernels CXX)

set(QUESTIONS 300 CACHE STRING "How many instructions the generator tries")
set(KERNELS 32 CACHE STRING "How many kernels it writes")

add_custom_command(
  OUTPUT kernels.tar
  COMMAND ${CMAKE_SOURCE_DIR}/generate.py --gpu gfx90a --questions ${QUESTIONS} --kernels ${KERNELS} kernels.tar
          -- ${CMAKE_CXX_COMPILER_LAUNCHER} ${CMAKE_CXX_COMPILER}
  DEPENDS generate.py)
add_custom_target(code ALL DEPENDS kernels.tar)
add_library(kernels SHARED version.cpp)

install(TARGETS kernels DESTINATION lib)
install(FILES ${CMAKE_BINARY_DIR}/kernels.tar DESTINATION lib)
