# A toolchain for building the C code for aarch64, and running its tests under qemu-user.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CROSSCOMPILING_EMULATOR
  env CC=${CMAKE_C_COMPILER} qemu-aarch64 -L /usr/aarch64-linux-gnu)
