cmake_minimum_required(VERSION 3.26)
project(opcheck LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -ffp-contract=off)

install(FILES include/opcheck.h DESTINATION opcheck/include)
