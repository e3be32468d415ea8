cmake_minimum_required(VERSION 3.24)

set(DISPATCH_CUDA_ARCHITECTURES "75;80;90;100" CACHE STRING "Machine code to build, lowest first")
list(GET DISPATCH_CUDA_ARCHITECTURES 0 lowest)
set(CMAKE_CUDA_ARCHITECTURES ${lowest})
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)

project(dispatch_cuda LANGUAGES CXX CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.8)
  message(FATAL_ERROR "dispatch-cuda needs nvcc 12.8 or later; CUDACXX names the one to use.")
endif()
include(sources.cmake)

# The kernels use nothing newer than the lowest architecture, so one PTX serves for all of the
# machine code, which halves the build, and for the driver to compile on any later GPU.
list(TRANSFORM DISPATCH_CUDA_ARCHITECTURES PREPEND sm_ OUTPUT_VARIABLE machines)
list(JOIN machines , machines)
set(kernel_code -arch=compute_${lowest} -code=${machines},compute_${lowest})
set_source_files_properties(${kernel_sources} PROPERTIES COMPILE_OPTIONS "${kernel_code}")
# But CUB tunes its sort by the PTX's architecture. On sm_90, sm_75's took 193 registers, not 80.
list(TRANSFORM DISPATCH_CUDA_ARCHITECTURES REPLACE ".+" "-gencode=arch=compute_\\0,code=sm_\\0"
     OUTPUT_VARIABLE sort_code)
list(APPEND sort_code -gencode=arch=compute_${lowest},code=compute_${lowest})
set_source_files_properties(${PLUGIN}/src/ops/sort.cu PROPERTIES COMPILE_OPTIONS "${sort_code}")

pybind11_add_module(_native NO_EXTRAS ${kernel_sources} ${runtime_sources} ${binding_sources})
set_target_properties(_native PROPERTIES CUDA_ARCHITECTURES OFF CUDA_STANDARD 17
                                         CUDA_VISIBILITY_PRESET hidden ${one_binding_unit})
# Fusing multiply and add unasked would change quantized bytes.
set(device_flags -fmad=false -Xptxas=-v -Xcompiler=-Wall,-Wextra
    $<$<BOOL:${DISPATCH_WERROR}>:-Werror=all-warnings>)
target_compile_options(_native PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${device_flags}>"
                                       "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")
target_include_directories(_native SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(_native PRIVATE Threads::Threads)
# PyTorch and CuPy bring runtimes of their own, which must not mix with this one.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
# Nor may pybind11's containers be shared with a module that has another C++ library.
target_compile_definitions(_native PRIVATE PYBIND11_COMPILER_TYPE="_dispatch_cuda")
install(TARGETS _native DESTINATION dispatch_cuda)
