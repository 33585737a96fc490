cmake_minimum_required(VERSION 3.25)
project(saxpy LANGUAGES CXX CUDA)

option(SAXPY_HALF "Build the half-precision kernel" OFF)

add_library(saxpy SHARED src/saxpy.cu)
target_compile_definitions(saxpy PRIVATE $<$<BOOL:${SAXPY_HALF}>:SAXPY_HALF>)
install(TARGETS saxpy LIBRARY DESTINATION saxpy RUNTIME DESTINATION saxpy)
