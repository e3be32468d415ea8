# Builds a CPU plugin from this folder and an ISA's own, which holds isa.toml and src/.
# plugins/common/README.md says what goes in them.
#
#   add_cpu_plugin([FLAGS <flags that replace all of the manifest's>])

set(DISPATCH_COMMON ${CMAKE_CURRENT_LIST_DIR})
option(DISPATCH_WERROR "Turn compiler warnings into errors" OFF)
option(DISPATCH_NARROW_TILES "Build only bag tiles of a few vectors, which compile quickly" OFF)

# Asks the compiler, since the host's name says nothing of a cross or 32-bit build.
function(require_processor)
  include(CheckCXXSymbolExists)
  check_cxx_symbol_exists(${ISA_PROCESSOR_MACRO} "" defines${ISA_PROCESSOR_MACRO})
  if(defines${ISA_PROCESSOR_MACRO})
    return()
  endif()
  set(advice "another processor: install dispatch-kernels alone, which runs on NumPy")
  foreach(macro ${ISA_ELSEWHERE})
    check_cxx_symbol_exists(${macro} "" defines${macro})
    if(defines${macro})
      set(advice "${ISA_ELSEWHERE_${macro}}")
    endif()
  endforeach()
  # The leading space stops CMake from wrapping the line.
  message(FATAL_ERROR
          " dispatch-${ISA_BACKEND} is for ${ISA_PROCESSOR}, but this build is for ${advice}.")
endfunction()

# Headers would otherwise take two fifths of the build.
function(compile_headers_once target)
  list(FILTER ARGN INCLUDE REGEX "/src/(guard/[^/]+|runtime/(binding|whole_rows)\\.cpp)$")
  set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP pybind11)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # A compiler cache saves more, and precompiled headers defeat it.
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    target_precompile_headers(${target} PRIVATE <simd.h> <algorithm> <cmath> <limits> <memory>
                                                <optional> <string> <vector>)
  endif()
endfunction()

function(add_cpu_plugin)
  cmake_parse_arguments(PARSE_ARGV 0 GIVEN "" "" FLAGS)
  set(isa ${CMAKE_CURRENT_SOURCE_DIR})
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)

  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  set(generator ${DISPATCH_COMMON}/generate_kernels.py)
  if(DISPATCH_NARROW_TILES)
    set(narrow --narrow)
  endif()
  execute_process(COMMAND ${Python_EXECUTABLE} ${generator} ${isa}/isa.toml ${generated} ${narrow}
                  COMMAND_ERROR_IS_FATAL ANY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${generator} ${isa}/isa.toml)
  include(${generated}/manifest.cmake)
  if(ISA_PROCESSOR)
    require_processor()
  endif()
  if(GIVEN_FLAGS)
    set(ISA_FLAGS ${GIVEN_FLAGS})
    set(ISA_FEATURES "")
  endif()

  find_package(pybind11 CONFIG REQUIRED)
  find_package(Threads REQUIRED)

  set(probe_sources ${DISPATCH_COMMON}/src/probe/module.cpp ${isa}/src/probe.cpp)
  file(GLOB tile_sources CONFIGURE_DEPENDS ${generated}/*.cpp)
  file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS ${DISPATCH_COMMON}/src/*.cpp ${isa}/src/*.cpp)
  list(REMOVE_ITEM kernel_sources ${probe_sources})

  # Two libraries, so that the linker cannot hand the probe an ISA copy of an inline function.
  pybind11_add_module(_probe NO_EXTRAS ${probe_sources})
  pybind11_add_module(_dispatch_kernels NO_EXTRAS ${tile_sources} ${kernel_sources})
  target_compile_options(_dispatch_kernels PRIVATE ${ISA_FLAGS})
  target_link_libraries(_dispatch_kernels PRIVATE Threads::Threads)
  foreach(feature ${ISA_FEATURES})
    file(GLOB feature_sources CONFIGURE_DEPENDS ${isa}/src/*_${feature}.cpp)
    set_property(SOURCE ${feature_sources} APPEND PROPERTY COMPILE_OPTIONS ${ISA_FEATURES_${feature}})
    set_property(SOURCE ${feature_sources} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
  endforeach()
  compile_headers_once(_dispatch_kernels ${kernel_sources})

  foreach(module _probe _dispatch_kernels)
    set_target_properties(${module} PROPERTIES CXX_STANDARD 17 CXX_STANDARD_REQUIRED ON
                                               VISIBILITY_INLINES_HIDDEN ON)
    # parts/ comes last, so that its headers stand in for those that the ISA leaves out.
    target_include_directories(${module} PRIVATE ${DISPATCH_COMMON}/src ${generated} ${isa}/src
                                                 ${DISPATCH_COMMON}/parts)
    # Compilers fuse multiply and add unasked, which would change quantized bytes.
    target_compile_options(${module} PRIVATE -ffp-contract=off -fno-math-errno -Wall -Wextra
                           $<$<BOOL:${DISPATCH_WERROR}>:-Werror>
                           $<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-missing-braces>)
    # Modules may have different C++ libraries, so they must not share pybind11's containers.
    target_compile_definitions(${module} PRIVATE PYBIND11_COMPILER_TYPE="_${ISA_BACKEND}${module}")
    install(TARGETS ${module} DESTINATION dispatch_${ISA_BACKEND})
  endforeach()
  install(FILES ${generated}/manifest.json DESTINATION dispatch_${ISA_BACKEND})
  install(DIRECTORY ${DISPATCH_COMMON}/cpu_plugin/ DESTINATION dispatch_${ISA_BACKEND}
          PATTERN __pycache__ EXCLUDE)
endfunction()
