// Calls on each part of the compiler's runtime.
#include <complex.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unwind.h>

typedef unsigned __int128 wide;

static void show(const char *name, wide value) {
    printf("%s %016lx%016lx\n", name, (unsigned long)(value >> 64), (unsigned long)value);
}

static void show_quad(const char *name, __float128 value) {
    wide bits;
    memcpy(&bits, &value, sizeof bits);
    show(name, bits);
}

static void arithmetic(void) {
    volatile wide large = ((wide)0x123456789abcdef0 << 64) + 12345, small = 1000000007;
    show("quotient", large / small);
    show("remainder", large % small);
    show("signed", (wide)(-(__int128)large / (__int128)small));
    volatile double real = (double)large;
    show("converted", (wide)real);
    volatile unsigned long bits = 0xf0f0f0f00001;
    printf("bits %d %d\n", __builtin_popcountl(bits), __builtin_clrsbl((long)bits));

    volatile double complex z = CMPLX(3, 4), w = CMPLX(1, -2), endless = CMPLX(INFINITY, NAN);
    volatile long double complex longer = z;
    volatile int power = 5;
    printf("complex %g %g %Lg %d\n", creal(z * w), cimag(z / w), creall(longer / w), !!isinf(creal(endless * z)));
    printf("power %g\n", __builtin_powi(creal(z), power));

    volatile __float128 one = 1, three = 3;
    show_quad("third", one / three);
    show_quad("sum", one / three * real + large - one);
    printf("quad %d %.17g\n", one < three, (double)(one / three));
    printf("sse2 %d\n", !!__builtin_cpu_supports("sse2"));
}

struct triple {
    long a, b, c;
};
static _Atomic wide counter = ~0UL - 100;
static _Atomic struct triple triple;
static _Atomic double total;

static void *count(void *unused) {
    for (int i = 0; i < 2000; i++) {
        counter++;
        total += 0.5;
        struct triple old = atomic_load(&triple);
        while (!atomic_compare_exchange_weak(&triple, &old, ((struct triple){old.a + 1, old.b + 2, old.c + 3}))) {}
    }
    return unused;
}

static void atomics(void) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, count, NULL);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    show("counter", atomic_fetch_xor(&counter, 1));
    show("flipped", atomic_exchange(&counter, 7));
    struct triple last = atomic_exchange(&triple, ((struct triple){1, 1, 1}));
    printf("triple %ld %ld %ld, total %g, free %d\n", last.a, last.b, last.c, total, atomic_is_lock_free(&triple));
}

static _Unwind_Reason_Code name_frame(struct _Unwind_Context *context, void *unused);

__attribute__((noipa)) static void descend(int depth) {
    if (depth)
        descend(depth - 1);
    else
        _Unwind_Backtrace(name_frame, NULL);
    asm volatile("");
}

static _Unwind_Reason_Code name_frame(struct _Unwind_Context *context, void *unused) {
    (void)unused;
    if (_Unwind_GetRegionStart(context) == (_Unwind_Ptr)descend) puts("a frame of descend");
    return _URC_NO_REASON;
}

int main(void) {
    arithmetic();
    atomics();
    descend(2);
    puts("done");
    return 0;
}
