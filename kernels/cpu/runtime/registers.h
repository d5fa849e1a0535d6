/* The state of the vector registers. */
#pragma once

static inline void zero_upper_halves(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx")) __asm__ __volatile__("vzeroupper");
#endif
}
