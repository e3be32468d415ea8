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

pybind11_add_module(_native NO_EXTRAS ${kernel_sources} ${runtime_sources} ${binding_sources})
set_target_properties(_native PROPERTIES CUDA_ARCHITECTURES OFF CUDA_STANDARD 17
                                         CUDA_VISIBILITY_PRESET hidden)
# Fusing multiply and add unasked would change quantized bytes.
set(device_flags -arch=compute_${lowest} -code=${machines},compute_${lowest} -fmad=false
    -Xptxas=-v -Xcompiler=-Wall,-Wextra $<$<BOOL:${DISPATCH_WERROR}>:-Werror=all-warnings>)
target_compile_options(_native PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${device_flags}>"
                                       "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")
target_include_directories(_native SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(_native PRIVATE Threads::Threads)
# PyTorch and CuPy bring runtimes of their own, which must not mix with this one.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _native DESTINATION dispatch_cuda)
