/* Tells the sanitizers what they cannot see: bounds inside one block of the heap, and an order that
 * uninstrumented code provides. Without a sanitizer all of this does nothing. */
#ifndef STATOR_BASE_SANITIZERS_H
#define STATOR_BASE_SANITIZERS_H

#include <stddef.h>

#ifdef __has_feature
#define CLANG_HAS(feature) __has_feature(feature)
#else
#define CLANG_HAS(feature) 0
#endif

/* Any access to memory behind a fence is reported. FENCE_BYTES is the gap to leave for one. */
#if defined(__SANITIZE_ADDRESS__) || CLANG_HAS(address_sanitizer)
#include <sanitizer/asan_interface.h>
enum { FENCE_BYTES = 16 };
static inline void fence_raise(const void *at, size_t bytes) {
  __asan_poison_memory_region(at, bytes);
}
static inline void fence_lower(const void *at, size_t bytes) {
  __asan_unpoison_memory_region(at, bytes);
}
#else
enum { FENCE_BYTES = 0 };
static inline void fence_raise(const void *at, size_t bytes) { (void)at, (void)bytes; }
static inline void fence_lower(const void *at, size_t bytes) { (void)at, (void)bytes; }
#endif

/* What a thread did before it released a key happens before what follows an acquiring of it. */
#if defined(__SANITIZE_THREAD__) || CLANG_HAS(thread_sanitizer)
#include <sanitizer/tsan_interface.h>
enum { SANITIZES_THREADS = 1 };
#define UNSEEN_BY_THREAD_SANITIZER __attribute__((no_sanitize("thread")))
static inline void order_release(void *key) { __tsan_release(key); }
static inline void order_acquire(void *key) { __tsan_acquire(key); }
#else
enum { SANITIZES_THREADS = 0 };
#define UNSEEN_BY_THREAD_SANITIZER
static inline void order_release(void *key) { (void)key; }
static inline void order_acquire(void *key) { (void)key; }
#endif

#endif
