cmake_minimum_required(VERSION 3.20)
project(generations LANGUAGES C)

find_package(treering REQUIRED)
add_executable(generations generations.c)
target_link_libraries(generations PRIVATE treering::treering)
