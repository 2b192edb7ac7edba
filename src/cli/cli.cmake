# The `stator` command. It carries the sources that `stator emit-c` writes out.
file(GLOB cli_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
list(FILTER cli_sources EXCLUDE REGEX "/standalone\\.c$")

file(GLOB_RECURSE carried CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src
  ${PROJECT_SOURCE_DIR}/src/*.[ch])
list(FILTER carried EXCLUDE REGEX "^(capture|cli|differentiate|minify)/|^ir/infer|^model/(agreement|library)")
list(APPEND carried cli/commands.h cli/inputs.c cli/inputs.h cli/options.c cli/options.h cli/run.c
  cli/standalone.c cli/standalone.h cli/standalone.mk)
list(TRANSFORM carried PREPEND ${PROJECT_SOURCE_DIR}/src/ OUTPUT_VARIABLE carried_paths)
add_custom_command(OUTPUT carried.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src "-DFILES=${carried}"
    -P ${CMAKE_CURRENT_LIST_DIR}/carry.cmake
  DEPENDS ${carried_paths} ${CMAKE_CURRENT_BINARY_DIR}/embedded.c
    ${CMAKE_CURRENT_LIST_DIR}/carry.cmake VERBATIM)

add_executable(stator_command ${cli_sources} ${CMAKE_CURRENT_BINARY_DIR}/carried.c)
set_target_properties(stator_command PROPERTIES OUTPUT_NAME stator)
target_compile_definitions(stator_command PRIVATE STATOR_RELEASE="${PROJECT_VERSION}")
target_link_libraries(stator_command PRIVATE stator_core)
if(SKBUILD)
  install(TARGETS stator_command DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS stator_command)
endif()
