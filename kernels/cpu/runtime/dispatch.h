/* What the processor can do, how to wait on it, and how to clear its registers. */
#pragma once

#if defined(__x86_64__)
#define cpu_relax() __builtin_ia32_pause()
#define zero_upper_halves() \
    if (__builtin_cpu_supports("avx")) __asm__ __volatile__("vzeroupper")
#define cpu_has_avx2() \
    (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"))
#define cpu_has_avx512()                                                                          \
    (cpu_has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") && \
     __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
#else
#if defined(__aarch64__)
#define cpu_relax() __asm__ __volatile__("yield")
#else
#define cpu_relax() ((void)0)
#endif
#define zero_upper_halves() ((void)0)
#define cpu_has_avx2() 0
#define cpu_has_avx512() 0
#endif
