/* The name under which a *.simd.c file exports a symbol; see kernels/instruction_set.h. It is apart
 * from kernels/vector.h for the files that need no intrinsics, which are slow to compile. */
#ifndef STATOR_KERNELS_VECTOR_SYMBOL_H
#define STATOR_KERNELS_VECTOR_SYMBOL_H

#if defined(STATOR_VECTOR_AVX512)
#define VECTOR_SYMBOL(name) name##_avx512
#elif defined(STATOR_VECTOR_AVX2)
#define VECTOR_SYMBOL(name) name##_avx2
#elif defined(STATOR_VECTOR_NEON)
#define VECTOR_SYMBOL(name) name##_neon
#else
#define VECTOR_SYMBOL(name) name##_portable
#endif

#endif
