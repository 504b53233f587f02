/* Compares a compiled float32 function with the C library's double one, on every input. */
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define RUN 1024 /* consecutive floats at a time, so that everything stays in the first cache */

#if defined(__x86_64__) && defined(__GLIBC__) && __GLIBC_MINOR__ >= 35
#define VECTORISED(f) __attribute__((simd("notinbranch"))) double f(double);
#else
#define VECTORISED(f)
#endif

typedef void Kernel(int64_t count, float *out, const float *x);
typedef void Oracle(int count, double *out, const float *x);

#define ORACLE(name, formula)                                                     \
    void oracle_##name(int count, double *restrict out, const float *restrict xs) { \
        for (int i = 0; i < count; i++) {                                         \
            double x = xs[i];                                                     \
            out[i] = formula;                                                     \
        }                                                                         \
    }
#define LIBM(name, f) VECTORISED(f) ORACLE(name, f(x))

LIBM(exp, exp) LIBM(exp2, exp2) LIBM(expm1, expm1) ORACLE(expit, 1 / (1 + exp(-x)))
LIBM(log, log) LIBM(log2, log2) LIBM(log10, log10) LIBM(log1p, log1p)
LIBM(cbrt, cbrt) ORACLE(sqrt, sqrt(x))
LIBM(arcsin, asin) LIBM(arccos, acos) LIBM(arctan, atan)
LIBM(sinh, sinh) LIBM(cosh, cosh) LIBM(tanh, tanh)
LIBM(arcsinh, asinh) LIBM(arccosh, acosh) LIBM(arctanh, atanh)
LIBM(erf, erf) LIBM(erfc, erfc)
VECTORISED(sin) VECTORISED(cos) VECTORISED(tan)

/* The library reduces large angles slowly, so a run's sines and cosines come from those of its first
   angle and of the steps from it. That errs by about 2^-52, which matters only if either is small. */
static void add_angles(double *restrict sines, double *restrict cosines, const float *x) {
    static double step, step_sines[RUN], step_cosines[RUN];
    if (step != (double)x[1] - x[0]) {
        step = (double)x[1] - x[0];
        for (int i = 0; i < RUN; i++) step_sines[i] = sin(i * step);
        for (int i = 0; i < RUN; i++) step_cosines[i] = cos(i * step);
    }
    double s = sin(x[0]), c = cos(x[0]);
    int doubtful = 0;
    for (int i = 0; i < RUN; i++) {
        sines[i] = s * step_cosines[i] + c * step_sines[i];
        cosines[i] = c * step_cosines[i] - s * step_sines[i];
        doubtful |= fabs(sines[i] * cosines[i]) < 0x1p-14;
    }
    for (int i = 0; doubtful && i < RUN; i++)
        if (fabs(sines[i] * cosines[i]) < 0x1p-14) sines[i] = sin(x[i]), cosines[i] = cos(x[i]);
}

#define ANGULAR(f, formula)                                                       \
    static ORACLE(small_##f, f(x))                                                \
    void oracle_##f(int count, double *restrict out, const float *restrict x) {   \
        double s[RUN], c[RUN];                                                    \
        if (count < RUN || !(x[0] >= 1 && x[0] <= FLT_MAX)) return oracle_small_##f(count, out, x); \
        add_angles(s, c, x);                                                      \
        for (int i = 0; i < RUN; i++) out[i] = formula;                           \
    }

ANGULAR(sin, s[i]) ANGULAR(cos, c[i]) ANGULAR(tan, s[i] / c[i])

static inline int64_t bits_of(double x) { int64_t bits; memcpy(&bits, &x, 8); return bits; }
static inline double from_bits(int64_t bits) { double x; memcpy(&x, &bits, 8); return x; }
static inline double at_most(double x, double top) { return x > top ? top : x; }

/* As `ulp_errors` in maths_accuracy.py. */
static inline double ulp_error(double got, double exact) {
    double size = at_most(fabs(exact), 0x1p128), normal = at_most(size < FLT_MIN ? FLT_MIN : size, FLT_MAX);
    double per_ulp = from_bits((2046LL + 23 << 52) - (bits_of(normal) & 0x7FFLL << 52));
    double error = fabs(at_most(fabs(got), 0x1p128) - size) * per_ulp;
    error = (error != error) | ((bits_of(got) ^ bits_of(exact)) < 0) ? INFINITY : error;
    return (got != got) & (exact != exact) ? 0 : error;
}

/* The library is slow where there is no result, or one far outside float32. A function that is monotonic
   in a run, and so at both its ends, is so throughout. */
static void fill(Oracle *oracle, int monotonic, double *exact, const float *x) {
    if (monotonic) {
        double a, b;
        oracle(1, &a, x), oracle(1, &b, x + RUN - 1);
        int vanishes = fabs(a) < 0x1p-200 && fabs(b) < 0x1p-200, overflows = fabs(a) > 0x1p128 && fabs(b) > 0x1p128;
        if (a == b || (a != a && b != b) || vanishes || overflows) {
            for (int i = 0; i < RUN; i++) exact[i] = a;
            return;
        }
    }
    oracle(RUN, exact, x);
}

/* The worst error in ULP over the floats whose bits, without the sign, are in [start, stop), and in
   `where` its input. `parity` is -1 for an odd function, 1 for an even one and otherwise 0. It saves
   work for the oracle only: the kernel runs on both signs. */
double sweep(Kernel *kernel, Oracle *oracle, int parity, int monotonic, uint32_t start, uint32_t stop, float *where) {
    _Alignas(64) float x[RUN], got[RUN];
    _Alignas(64) double exact[RUN];
    double worst = 0;
    for (uint32_t first = start; first < stop; first += RUN)
        for (uint32_t negative = 0; negative < 2; negative++) {
            for (uint32_t i = 0; i < RUN; i++) {
                uint32_t bits = (first + i) | negative << 31;
                memcpy(x + i, &bits, 4);
            }
            kernel(RUN, got, x);
            if (!negative || !parity) fill(oracle, monotonic, exact, x);
            double sign = negative && parity ? parity : 1;
            int worse = 0;
            for (int i = 0; i < RUN; i++) worse |= ulp_error(got[i], sign * exact[i]) > worst;
            for (int i = 0; worse && i < RUN; i++)
                if (ulp_error(got[i], sign * exact[i]) > worst) worst = ulp_error(got[i], sign * exact[i]), *where = x[i];
        }
    return worst;
}
