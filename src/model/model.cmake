# Adds src/model to stator_core, and makes of that the C library, which exports only `stator_*`.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

file(GLOB model_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
list(FILTER model_sources EXCLUDE REGEX "/library\\.c$")
target_sources(stator_core PRIVATE ${model_sources})

add_library(stator_interface OBJECT ${CMAKE_CURRENT_LIST_DIR}/library.c)
target_include_directories(stator_interface PUBLIC include)
target_compile_definitions(stator_interface PRIVATE STATOR_RELEASE="${PROJECT_VERSION}")
target_link_libraries(stator_interface PUBLIC stator_core)

add_library(stator_shared SHARED)
target_link_libraries(stator_shared PRIVATE stator_interface)
set_target_properties(stator_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 1)

# Hiding means nothing in an archive, so its objects are first joined, and hidden names made local.
add_custom_command(OUTPUT stator.o
  COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -o stator.o
    $<TARGET_OBJECTS:stator_interface> $<TARGET_FILE:stator_core>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden stator.o
  DEPENDS stator_interface $<TARGET_OBJECTS:stator_interface> stator_core VERBATIM)
add_library(stator_static STATIC ${CMAKE_CURRENT_BINARY_DIR}/stator.o)
target_link_libraries(stator_static INTERFACE OpenMP::OpenMP_C Threads::Threads m ${CMAKE_DL_LIBS})

foreach(kind shared static)
  set_target_properties(stator_${kind} PROPERTIES
    OUTPUT_NAME stator EXPORT_NAME ${kind} LINKER_LANGUAGE C)
  target_include_directories(stator_${kind} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()

# A wheel has the command, and not the library.
if(SKBUILD)
  set_target_properties(stator_shared stator_static PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

if(STATOR_BUILD_TESTS)
  foreach(example classify decode)
    add_executable(example_${example} examples/c/${example}.c)
    target_link_libraries(example_${example} PRIVATE stator_static)
  endforeach()
endif()

if(NOT SKBUILD)
  set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/stator)
  install(TARGETS stator_shared stator_static EXPORT stator-targets)
  install(FILES include/stator.h TYPE INCLUDE)
  install(EXPORT stator-targets NAMESPACE stator:: DESTINATION ${package_directory})
  write_basic_package_version_file(stator-config-version.cmake COMPATIBILITY AnyNewerVersion)
  file(CONFIGURE OUTPUT stator-config.cmake @ONLY CONTENT [[
include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(OpenMP COMPONENTS C)
include(${CMAKE_CURRENT_LIST_DIR}/stator-targets.cmake)
]])
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/stator-config.cmake
    ${CMAKE_CURRENT_BINARY_DIR}/stator-config-version.cmake DESTINATION ${package_directory})

  file(RELATIVE_PATH way_to_headers
    ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  file(CONFIGURE OUTPUT stator.pc @ONLY CONTENT [[
Name: stator
Description: Runs models that were exported from PyTorch
Version: @PROJECT_VERSION@
Cflags: -I${pcfiledir}/@way_to_headers@
Libs: -L${pcfiledir}/.. -lstator
Libs.private: @OpenMP_C_FLAGS@ -pthread -lm -ldl
]])
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/stator.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()
