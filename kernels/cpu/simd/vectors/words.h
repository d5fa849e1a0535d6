/* Multiply-adds on vectors of other words than float32. A vfloat holds their bits. */
#pragma once
#include "doubles.h"

#define INLINE static CYTHON_INLINE

INLINE int32_t w_read(const void* p) { int32_t word; memcpy(&word, p, sizeof word); return word; }

#if defined(X86) && VECTOR_BYTES == 64
#define w_has_vnni() __builtin_cpu_supports("avx512vnni")
#define w_has_bfloat16() __builtin_cpu_supports("avx512bf16")
#define W_INTEGERS __m512i
#else
#define w_has_vnni() 0
#define w_has_bfloat16() 0
#define W_INTEGERS __typeof__(X86(set1_epi32)(0))
#endif

/* Each lane holds two int16, and the sum takes both of their products. */
INLINE vint w_add_pairs(vint a, vint b, vint sum, int vnni) {
#if defined(X86) && VECTOR_BYTES == 64
    if (vnni) { /* in assembly, because the build for AVX-512 also runs where this instruction is missing */
        __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
        return sum;
    }
#endif
#if defined(X86)
    return sum + (vint)X86(madd_epi16)((W_INTEGERS)a, (W_INTEGERS)b);
#else
    return sum + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
}

/* The same for bfloat16, with a sum in float32. Only if w_has_bfloat16(). */
INLINE vint w_add_bfloat16_pairs(vint a, vint b, vint sum) {
#if defined(X86) && VECTOR_BYTES == 64
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#endif
    return sum;
}

INLINE vdouble w_add_doubles(vdouble a, vdouble b, vdouble sum) {
#if defined(X86) && defined(__FMA__) /* as v_accumulate */
    __asm__("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return d_fma(a, b, sum);
#endif
}

#define w_as_doubles(v) ((vdouble)(v))
#define w_as_floats(v) ((vfloat)(v))
#undef INLINE
