cmake_minimum_required(VERSION 3.21)
project(saxpy LANGUAGES CUDA)

add_library(saxpy MODULE csrc/saxpy.cu)
install(TARGETS saxpy DESTINATION saxpy)
