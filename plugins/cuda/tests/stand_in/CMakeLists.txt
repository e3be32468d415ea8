# The plugin's own kernels and host code, on a CPU and under sanitizers. The build folder's `site`
# holds it as the backend "cuda_stand_in", so that nothing can take it for the real one.
cmake_minimum_required(VERSION 3.24)
project(dispatch_cuda_stand_in LANGUAGES CXX)
include(../../sources.cmake)

set(site ${CMAKE_BINARY_DIR}/site)
set(package ${site}/dispatch_cuda_stand_in)
file(WRITE ${package}-0.dist-info/METADATA
     "Metadata-Version: 2.1\nName: dispatch-cuda-stand-in\nVersion: 0\n")
file(WRITE ${package}-0.dist-info/entry_points.txt
     "[dispatch]\ncuda_stand_in = dispatch_cuda_stand_in\n")
file(GLOB python_sources CONFIGURE_DEPENDS RELATIVE ${PLUGIN}/dispatch_cuda ${PLUGIN}/dispatch_cuda/*)
foreach(name ${python_sources})
  if(NOT name STREQUAL __pycache__)
    file(MAKE_DIRECTORY ${package})
    file(CREATE_LINK ${PLUGIN}/dispatch_cuda/${name} ${package}/${name} SYMBOLIC)
  endif()
endforeach()

set(sanitizers -fsanitize=address,alignment,bounds,shift-exponent,integer-divide-by-zero,float-cast-overflow
    -fno-sanitize-recover=all)
include_directories(include)
add_compile_options(${warnings} -Wno-unknown-pragmas -ffp-contract=off -fno-strict-aliasing)

set(machine cub.cpp cublas.cpp driver.cpp launches.cpp memory.cpp streams.cpp threads.cpp)
pybind11_add_module(_native NO_EXTRAS ${kernel_sources} ${runtime_sources} ${binding_sources}
                    ${machine} other_library.cpp planted.cu)
set_source_files_properties(${kernel_sources} planted.cu PROPERTIES LANGUAGE CXX)
set_source_files_properties(${kernel_sources} ${runtime_sources} planted.cu
                            PROPERTIES COMPILE_OPTIONS "-O1;-g1;${sanitizers}")
set_source_files_properties(${machine} PROPERTIES COMPILE_OPTIONS -O2)
# Under this name, it is what the plugin finds when it loads cuBLAS.
target_link_options(_native PRIVATE ${sanitizers} LINKER:-soname,libcublas.so.13)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} ${one_binding_unit})
