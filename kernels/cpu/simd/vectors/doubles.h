/* Vectors of float64, as wide as those of vector.h. */
#pragma once
#include "vector.h"

#define INLINE static CYTHON_INLINE
#define DOUBLE_LANES (VECTOR_BYTES / 8)

typedef double vdouble __attribute__((vector_size(VECTOR_BYTES)));
typedef double unaligned_vdouble __attribute__((vector_size(VECTOR_BYTES), aligned(4)));
typedef uint64_t vbits __attribute__((vector_size(VECTOR_BYTES)));
typedef float half_vfloat __attribute__((vector_size(VECTOR_BYTES / 2)));

INLINE vdouble d_splat(double x) { return x - (vdouble){0}; }
INLINE vbits d_bits(vdouble v) { return (vbits)v; }
INLINE vdouble d_from_bits(vbits v) { return (vdouble)v; }
INLINE vbits d_less(vdouble a, vdouble b) { return (vbits)(a < b); }
INLINE vbits d_equal(vdouble a, vdouble b) { return (vbits)(a == b); }
INLINE vdouble d_select(vbits mask, vdouble a, vdouble b) { return (vdouble)((mask & (vbits)a) | (~mask & (vbits)b)); }

/* Only the masked intrinsics may take doubles for floats: the compiler moves other accesses past those of another type. */
INLINE vdouble d_load(const double* p, int n) {
    if (n >= DOUBLE_LANES) return *(const unaligned_vdouble*)p;
    return DOUBLE_LANES == 2 ? (vdouble){n > 0 ? *p : 0} : (vdouble)v_load_partial((const float*)p, 2 * n);
}
INLINE void d_store(double* p, vdouble v, int n) {
    if (n >= DOUBLE_LANES) *(unaligned_vdouble*)p = v;
    else if (DOUBLE_LANES > 2) v_store_partial((float*)p, (vfloat)v, 2 * n);
    else if (n > 0) *p = v[0];
}
INLINE vdouble d_load_floats(const float* p, int n) {
    half_vfloat v = {0};
    memcpy(&v, p, n * sizeof(float));
#if defined(X86) && VECTOR_BYTES > 16
    return X86(cvtps_pd)(v);
#else
    return __builtin_convertvector(v, vdouble);
#endif
}
INLINE void d_store_floats(float* p, vdouble v, int n) {
    half_vfloat narrow = __builtin_convertvector(v, half_vfloat);
    memcpy(p, &narrow, n * sizeof(float));
}

#if defined(X86) && defined(__FMA__)
INLINE vdouble d_fma(vdouble a, vdouble b, vdouble c) { return X86(fmadd_pd)(a, b, c); }
#elif defined(__aarch64__) && VECTOR_BYTES == 16
INLINE vdouble d_fma(vdouble a, vdouble b, vdouble c) { return vfmaq_f64(c, a, b); }
#else
INLINE vdouble d_fma(vdouble a, vdouble b, vdouble c) { return a * b + c; }
#endif

#if defined(X86)
INLINE vdouble d_larger(vdouble a, vdouble b) { return X86(max_pd)(a, b); }
INLINE vdouble d_smaller(vdouble a, vdouble b) { return X86(min_pd)(a, b); }
INLINE vdouble d_sqrt(vdouble v) { return X86(sqrt_pd)(v); }
#else
INLINE vdouble d_larger(vdouble a, vdouble b) { return d_select(d_less(b, a), a, b); }
INLINE vdouble d_smaller(vdouble a, vdouble b) { return d_select(d_less(a, b), a, b); }
INLINE vdouble d_sqrt(vdouble v) { for (int i = 0; i < DOUBLE_LANES; i++) v[i] = __builtin_sqrt(v[i]); return v; }
#endif
#undef INLINE
