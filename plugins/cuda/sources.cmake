# What the wheel and the tests' CPU stand-in both build.

set(PLUGIN ${CMAKE_CURRENT_LIST_DIR})
option(DISPATCH_WERROR "Turn compiler warnings into errors" OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB kernel_sources CONFIGURE_DEPENDS ${PLUGIN}/src/ops/*.cu ${PLUGIN}/src/runtime/*.cu)
file(GLOB runtime_sources CONFIGURE_DEPENDS ${PLUGIN}/src/runtime/*.cpp)
file(GLOB binding_sources CONFIGURE_DEPENDS ${PLUGIN}/src/python/*.cpp
     ${PLUGIN}/common/src/guard/*.cpp ${PLUGIN}/../common/src/guard/*.cpp)

# These are one unit, so that pybind11 is compiled once.
set_source_files_properties(${binding_sources} PROPERTIES UNITY_GROUP pybind11)
set(one_binding_unit UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
# `common` lies beside the plugin in the repository, and inside it in the sdist.
include_directories(${PLUGIN}/src ${PLUGIN} ${PLUGIN}/..)
set(warnings -Wall -Wextra $<$<BOOL:${DISPATCH_WERROR}>:-Werror>)
