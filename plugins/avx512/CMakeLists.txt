cmake_minimum_required(VERSION 3.19)
project(dispatch_avx512 LANGUAGES CXX)

option(DISPATCH_PORTABLE "For tests: emulate the AVX-512 intrinsics on AVX2, with SIMDe" OFF)

# An sdist carries the shared code inside it; a checkout has it next door.
find_file(cpu_plugin cpu_plugin.cmake PATHS ${PROJECT_SOURCE_DIR}/common ${PROJECT_SOURCE_DIR}/../common
          NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH REQUIRED)
include(${cpu_plugin})

if(DISPATCH_PORTABLE)
  find_path(simde simde/x86/avx512.h REQUIRED)
  include_directories(SYSTEM ${simde})
  add_compile_definitions(DISPATCH_PORTABLE)
  add_cpu_plugin(FLAGS -mavx2 -mfma -mf16c -Wno-psabi -Og)
  # SIMDe is so slow to parse that this pays even with a compiler cache.
  target_precompile_headers(_dispatch_kernels PRIVATE src/intrinsics.h)
else()
  # GCC 12 warns about the undefined vectors inside its own intrinsics. A pragma around them would
  # be lost in the precompiled header.
  add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
  add_cpu_plugin()
endif()
