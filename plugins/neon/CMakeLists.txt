cmake_minimum_required(VERSION 3.19)
project(dispatch_neon LANGUAGES CXX)

# An sdist carries the shared code inside it; a checkout has it next door.
find_file(cpu_plugin cpu_plugin.cmake PATHS ${PROJECT_SOURCE_DIR}/common ${PROJECT_SOURCE_DIR}/../common
          NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH REQUIRED)
include(${cpu_plugin})

# GCC's scheduling before register allocation hoists a row's loads until the accumulators spill.
add_cpu_plugin(neon FLAGS -march=armv8-a $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)

# Anything beyond ARMv8.0 has files of its own, which run only where the probe found the feature.
file(GLOB dotprod_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*_dotprod.cpp)
set_property(SOURCE ${dotprod_sources} APPEND PROPERTY COMPILE_OPTIONS -march=armv8.2-a+dotprod)
