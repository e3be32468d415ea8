# Builds a CPU plugin from this folder and an ISA's own, which holds tiles.toml and, in src/,
# probe.cpp, the headers that the shared code includes, and any kernels of its own.
#
#   add_cpu_plugin(<backend> FLAGS <ISA flags>)

set(DISPATCH_COMMON ${CMAKE_CURRENT_LIST_DIR})
option(DISPATCH_WERROR "Turn compiler warnings into errors" OFF)

# Asks the compiler, since the host's name says nothing of a cross or 32-bit build.
function(require_processor backend)
  include(CheckCXXSymbolExists)
  check_cxx_symbol_exists(__x86_64__ "" builds_for_avx2)
  check_cxx_symbol_exists(__aarch64__ "" builds_for_neon)
  if(builds_for_${backend})
    return()
  endif()
  set(processor_avx2 x86-64)
  set(processor_neon "64-bit Arm")
  set(advice "another processor: install dispatch-kernels alone, which runs on NumPy")
  foreach(other avx2 neon)
    if(builds_for_${other})
      set(advice "${processor_${other}}: install dispatch-${other} (plugins/${other}) instead")
    endif()
  endforeach()
  # The leading space stops CMake from wrapping the line.
  message(FATAL_ERROR
          " dispatch-${backend} is for ${processor_${backend}}, but this build is for ${advice}.")
endfunction()

function(add_cpu_plugin backend)
  require_processor(${backend})
  cmake_parse_arguments(PARSE_ARGV 1 ISA "" "" FLAGS)
  set(isa ${CMAKE_CURRENT_SOURCE_DIR})
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)

  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  find_package(Threads REQUIRED)

  set(generator ${DISPATCH_COMMON}/generate_kernels.py)
  execute_process(COMMAND ${Python_EXECUTABLE} ${generator} ${isa}/tiles.toml ${generated}
                  COMMAND_ERROR_IS_FATAL ANY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${generator} ${isa}/tiles.toml)

  set(probe_sources ${DISPATCH_COMMON}/src/probe/module.cpp ${isa}/src/probe.cpp)
  file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS
       ${generated}/*.cpp ${DISPATCH_COMMON}/src/*.cpp ${isa}/src/*.cpp)
  list(REMOVE_ITEM kernel_sources ${probe_sources})

  # Two libraries, so that the linker cannot hand the probe an ISA copy of an inline function.
  pybind11_add_module(_probe NO_EXTRAS ${probe_sources})
  pybind11_add_module(_dispatch_kernels NO_EXTRAS ${kernel_sources})
  target_compile_options(_dispatch_kernels PRIVATE ${ISA_FLAGS})
  target_link_libraries(_dispatch_kernels PRIVATE Threads::Threads)

  foreach(module _probe _dispatch_kernels)
    set_target_properties(${module} PROPERTIES CXX_STANDARD 17 CXX_STANDARD_REQUIRED ON
                                               VISIBILITY_INLINES_HIDDEN ON)
    target_include_directories(${module} PRIVATE ${DISPATCH_COMMON}/src ${isa}/src)
    # Compilers fuse multiply and add unasked, which would change quantized bytes.
    target_compile_options(${module} PRIVATE -ffp-contract=off -fno-math-errno -Wall -Wextra
                           $<$<BOOL:${DISPATCH_WERROR}>:-Werror>)
    install(TARGETS ${module} DESTINATION dispatch_${backend})
  endforeach()
  install(DIRECTORY ${DISPATCH_COMMON}/cpu_plugin/ DESTINATION dispatch_${backend}
          PATTERN __pycache__ EXCLUDE)
endfunction()
