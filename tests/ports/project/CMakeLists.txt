cmake_minimum_required(VERSION 3.16)
project(project C)
include(CheckFunctionExists)

check_function_exists(fork HAVE_FORK)
check_function_exists(no_such_function HAVE_NO_SUCH_FUNCTION)
try_run(PROBE PROBE_BUILT ${CMAKE_BINARY_DIR} ${CMAKE_SOURCE_DIR}/probe.c)

add_executable(generate generate.c)
add_custom_command(OUTPUT squares.c COMMAND generate squares.c DEPENDS generate)
add_library(squares SHARED squares.c)
add_executable(report report.c)
target_link_libraries(report squares)
target_compile_definitions(report PRIVATE
    PROBE=${PROBE} HAVE_FORK=$<BOOL:${HAVE_FORK}> HAVE_NO_SUCH_FUNCTION=$<BOOL:${HAVE_NO_SUCH_FUNCTION}>)

enable_testing()
add_test(NAME report COMMAND report)
