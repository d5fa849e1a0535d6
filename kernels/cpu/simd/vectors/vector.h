/* Vector types as wide as the instruction set being compiled for. Define VECTOR_BYTES to emulate another width. */
#pragma once
#include <stdint.h>
#include <string.h>

#include "specialise.h"

#if defined(VECTOR_BYTES)
#elif defined(__AVX512F__)
#define VECTOR_BYTES 64
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define X86(name) _mm256_##name
#elif defined(__SSE2__)
#define VECTOR_BYTES 16
#define X86(name) _mm_##name
#else
#define VECTOR_BYTES 16
#endif

#if defined(X86)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define LANES (VECTOR_BYTES / 4)
#if VECTOR_BYTES == 64 || defined(__aarch64__)
#define VECTOR_REGISTERS 32
#else
#define VECTOR_REGISTERS 16
#endif

#define INLINE static CYTHON_INLINE

typedef float vfloat __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vint __attribute__((vector_size(VECTOR_BYTES)));
typedef float quad __attribute__((vector_size(16)));
typedef float unaligned_vfloat __attribute__((vector_size(VECTOR_BYTES), aligned(4)));

INLINE vfloat v_load(const float* p) { return *(const unaligned_vfloat*)p; }
INLINE void v_store(float* p, vfloat v) { *(unaligned_vfloat*)p = v; }
INLINE vfloat v_splat(float x) { return x - (vfloat){0}; }
INLINE vint v_splat_int(int32_t x) { return x + (vint){0}; }
INLINE float v_lane(vfloat v, int lane) { return v[lane]; }
INLINE vint v_lane_numbers(void) { vint v = {0}; for (int i = 0; i < LANES; i++) v[i] = i; return v; }

#if defined(__clang__)
INLINE vfloat v_exchange(vfloat v, int distance) { vfloat r; for (int i = 0; i < LANES; i++) r[i] = v[i ^ distance]; return r; }
#else
INLINE vfloat v_exchange(vfloat v, int distance) { return __builtin_shuffle(v, v_lane_numbers() ^ distance); }
#endif

/* The lanes of the lower halves of two vectors, or of the upper halves, in turn. */
INLINE vfloat v_zip(vfloat a, vfloat b, int is_upper) {
    vint lanes = (v_lane_numbers() >> 1) + (v_lane_numbers() & 1) * LANES + is_upper * LANES / 2;
#if defined(__clang__)
    vfloat r;
    for (int i = 0; i < LANES; i++) r[i] = lanes[i] < LANES ? a[lanes[i]] : b[lanes[i] - LANES];
    return r;
#else
    return __builtin_shuffle(a, b, lanes);
#endif
}

INLINE vint v_bits(vfloat v) { return (vint)v; }
INLINE vfloat v_from_bits(vint v) { return (vfloat)v; }
INLINE vint v_to_int(vfloat v) { return __builtin_convertvector(v, vint); }
INLINE vfloat v_to_float(vint v) { return __builtin_convertvector(v, vfloat); }

INLINE vint v_less(vfloat a, vfloat b) { return a < b; }
INLINE vint v_equal(vfloat a, vfloat b) { return a == b; }
INLINE vfloat v_select(vint mask, vfloat a, vfloat b) { return (vfloat)((mask & (vint)a) | (~mask & (vint)b)); }

#if defined(X86)
INLINE vfloat v_larger(vfloat a, vfloat b) { return X86(max_ps)(a, b); }
INLINE vfloat v_smaller(vfloat a, vfloat b) { return X86(min_ps)(a, b); }
INLINE vfloat v_sqrt(vfloat v) { return X86(sqrt_ps)(v); }
#else
INLINE vfloat v_larger(vfloat a, vfloat b) { return v_select(a > b, a, b); }
INLINE vfloat v_smaller(vfloat a, vfloat b) { return v_select(a < b, a, b); }
INLINE vfloat v_sqrt(vfloat v) { for (int i = 0; i < LANES; i++) v[i] = __builtin_sqrtf(v[i]); return v; }
#endif

#if defined(X86) && defined(__FMA__)
#define FMA_ROUNDS_ONCE 1
INLINE vfloat v_fma(vfloat a, vfloat b, vfloat c) { return X86(fmadd_ps)(a, b, c); }
#elif defined(__aarch64__) && VECTOR_BYTES == 16
#define FMA_ROUNDS_ONCE 1
INLINE vfloat v_fma(vfloat a, vfloat b, vfloat c) { return vfmaq_f32(c, a, b); }
#else
#define FMA_ROUNDS_ONCE 0
INLINE vfloat v_fma(vfloat a, vfloat b, vfloat c) { return a * b + c; }
#endif

/* Left to choose among the instruction's three forms, GCC moves the sums of a full tile about and spills some. */
#if defined(X86) && defined(__FMA__)
INLINE vfloat v_accumulate(vfloat a, vfloat b, vfloat sum) {
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#else
#define v_accumulate v_fma
#endif

#if defined(X86) && VECTOR_BYTES == 64
INLINE vfloat v_load_partial(const float* p, int n) { return _mm512_maskz_loadu_ps((1u << n) - 1, p); }
INLINE void v_store_partial(float* p, vfloat v, int n) { _mm512_mask_storeu_ps(p, (1u << n) - 1, v); }
#elif defined(X86) && VECTOR_BYTES == 32
INLINE vfloat v_load_partial(const float* p, int n) { return _mm256_maskload_ps(p, (__m256i)(v_lane_numbers() < n)); }
/* A masked store takes a dozen cycles or more on AMD's processors. */
INLINE void v_store_partial(float* p, vfloat v, int n) {
    quad q = _mm256_castps256_ps128(v);
    if (n & 4) _mm_storeu_ps(p, q), q = _mm256_extractf128_ps(v, 1), p += 4;
    if (n & 2) _mm_storeu_si64(p, (__m128i)q), q = _mm_movehl_ps(q, q), p += 2;
    if (n & 1) _mm_store_ss(p, q);
}
#else
INLINE vfloat v_load_partial(const float* p, int n) {
    vfloat v = {0};
    for (int i = 0; i < LANES - 1; i++) if (i < n) v[i] = p[i];
    return v;
}
INLINE void v_store_partial(float* p, vfloat v, int n) { for (int i = 0; i < LANES - 1; i++) if (i < n) p[i] = v[i]; }
#endif

/* Up to LANES. At the intrinsic, GCC stores a loop's sums in each turn. This hides the read from it, so the caller's
   own writes to that memory must be followed by v_finish_writes. */
INLINE void v_finish_writes(void) { __asm__ volatile("" ::: "memory"); }
INLINE vfloat v_load_input(const float* p, int n) {
    vfloat v;
    if (__builtin_constant_p(n) && n == LANES) return v_load(p);
#if defined(X86) && VECTOR_BYTES == 64
    __asm__ volatile("vmovups (%1), %0%{%2%}%{z%}" : "=v"(v) : "r"(p), "Yk"((__mmask16)((1u << n) - 1)));
#elif defined(X86) && VECTOR_BYTES == 32
    __asm__ volatile("vmaskmovps (%1), %2, %0" : "=x"(v) : "r"(p), "x"(v_lane_numbers() < n));
#else
    v = n == LANES ? v_load(p) : v_load_partial(p, n);
#endif
    return v;
}

INLINE quad q_load(const void* p) { quad q; memcpy(&q, p, sizeof q); return q; }
INLINE void q_store(void* p, quad q) { memcpy(p, &q, sizeof q); }
INLINE quad q_zip_low(quad a, quad b) { return (quad){a[0], b[0], a[1], b[1]}; }
INLINE quad q_zip_high(quad a, quad b) { return (quad){a[2], b[2], a[3], b[3]}; }

INLINE void v_prefetch(const void* p) { __builtin_prefetch(p, 0, 2); }
#undef INLINE
