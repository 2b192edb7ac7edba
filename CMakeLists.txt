cmake_minimum_required(VERSION 3.20)
file(STRINGS pyproject.toml release REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" release "${release}")
project(stator VERSION ${release} LANGUAGES C)

option(STATOR_BUILD_EXTENSION "Build the extension module, which needs Python" ON)
option(STATOR_BUILD_TESTS "Build the C tests and benchmarks" OFF)
option(STATOR_BUILD_FUZZERS "Build the parsers' fuzzers, which need Clang and the C tests" OFF)
set(STATOR_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")
option(STATOR_WARNINGS_ARE_ERRORS "Fail on any compiler warning" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")

# Results must not depend on whether a compiler chose to fuse a multiply with an add.
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off -fno-math-errno)
# A loop that is marked for unrolling or vectors is still right where Clang leaves it alone.
add_compile_options($<$<C_COMPILER_ID:Clang>:-Wno-pass-failed>)
# The loops that gain from unrolling are marked. Clang would unroll the others too, as GCC does not.
add_compile_options($<$<C_COMPILER_ID:Clang>:-fno-unroll-loops>)
if(STATOR_WARNINGS_ARE_ERRORS)
  add_compile_options(-Werror)
endif()

if(STATOR_SANITIZE)
  set(CMAKE_C_FLAGS_RELEASE "-O1 -g1")
  add_compile_options(-fsanitize=${STATOR_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${STATOR_SANITIZE})
  # Unrolled and fully checked, a file of kernels takes minutes to compile.
  if(CMAKE_C_COMPILER_ID MATCHES Clang)
    set(simd_flags -O0 -fno-sanitize=fuzzer-no-link)
  else()
    set(simd_flags -fno-sanitize=alignment,null,object-size,pointer-overflow)
  endif()
endif()
if(STATOR_BUILD_FUZZERS)
  # Tracing each comparison would halve the speed, and the mutator knows the words already.
  add_compile_options(-fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp)
endif()

find_package(OpenMP REQUIRED COMPONENTS C)
# PyTorch has loaded libgomp, or another library under that name. LLVM's beside it would start a
# second pool of threads, and the two would fight for the cores.
if(STATOR_BUILD_EXTENSION AND CMAKE_C_COMPILER_ID MATCHES Clang AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  find_library(STATOR_GOMP gomp HINTS ${CMAKE_C_IMPLICIT_LINK_DIRECTORIES})
  if(STATOR_GOMP)
    set_target_properties(OpenMP::OpenMP_C PROPERTIES
      INTERFACE_LINK_LIBRARIES "${STATOR_GOMP};pthread" INTERFACE_LINK_OPTIONS "")
  endif()
endif()

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
  src/base/*.c src/shape/*.c src/ir/*.c src/lower/*.c src/differentiate/*.c src/minify/*.c
  src/schedule/*.c src/runtime/*.c)
add_library(stator_core STATIC ${core_sources})
target_include_directories(stator_core PUBLIC src)
target_link_libraries(stator_core PUBLIC OpenMP::OpenMP_C m)
include(src/kernels/kernels.cmake)
include(src/emit/emit.cmake)
include(src/model/model.cmake)
include(src/cli/cli.cmake)

if(STATOR_BUILD_EXTENSION)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  file(GLOB_RECURSE capture_sources CONFIGURE_DEPENDS src/capture/*.c)
  Python_add_library(_C MODULE WITH_SOABI ${capture_sources})
  target_link_libraries(_C PRIVATE stator_core)
  # The rows of its tables leave out the trailing fields that they do not need.
  target_compile_options(_C PRIVATE -Wno-missing-field-initializers)
  set_source_files_properties(src/capture/module.c PROPERTIES
    COMPILE_DEFINITIONS STATOR_RELEASE="${PROJECT_VERSION}")
  install(TARGETS _C DESTINATION stator)
endif()

if(STATOR_BUILD_TESTS)
  enable_testing()
  file(GLOB test_sources CONFIGURE_DEPENDS tests/c/test_*.c)
  file(GLOB benchmark_sources CONFIGURE_DEPENDS benchmarks/c/*.c)
  file(GLOB support_sources CONFIGURE_DEPENDS tests/c/support/*.c)
  add_library(test_support STATIC ${support_sources})
  if(STATOR_SANITIZE)
    # Instrumented, the reference takes many times longer than the kernels that it checks.
    set_source_files_properties(tests/c/support/dense_reference.c PROPERTIES
      COMPILE_OPTIONS "-O2;-fno-sanitize=all")
  endif()
  target_include_directories(test_support PUBLIC tests/c)
  target_link_libraries(test_support PUBLIC stator_core stator_interface)
  foreach(source IN LISTS test_sources benchmark_sources)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
    if(source IN_LIST test_sources)
      add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    endif()
  endforeach()
endif()

if(STATOR_BUILD_FUZZERS)
  add_custom_target(fuzzers)
  foreach(format graph model safetensors npy)
    add_executable(fuzz_${format} tests/c/fuzz/${format}.c tests/c/fuzz/mutate.c)
    target_link_libraries(fuzz_${format} PRIVATE test_support -fsanitize=fuzzer)
    add_dependencies(fuzzers fuzz_${format})
  endforeach()
elseif(STATOR_BUILD_TESTS)
  # Without libFuzzer they cannot be linked, but they are still compiled and linted.
  file(GLOB fuzzer_sources CONFIGURE_DEPENDS tests/c/fuzz/*.c)
  add_library(fuzzers OBJECT ${fuzzer_sources})
  target_link_libraries(fuzzers PRIVATE test_support)
endif()
