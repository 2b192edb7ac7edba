# Builds the examples against an installed Stator: pass its folder as CMAKE_PREFIX_PATH.
cmake_minimum_required(VERSION 3.20)
project(stator_examples LANGUAGES C)

find_package(stator REQUIRED)
foreach(example classify decode)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE stator::static)
endforeach()
