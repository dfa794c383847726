// Times calls to an enclave in each mode that the machine allows, in turns, and prints the medians.
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "calls_u.h"

enum { CALLS = 2000 };
static const char *const ROWS[] = {"Empty ECALL", "Empty OCALL", "ECALL with 64 KiB in"};
static char bytes[64 << 10];

void ocall(void) {}

static void check(cloister_status status) {
    if (status != CLOISTER_OK) errx(1, "%s", cloister_error());
}

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static double measure(cloister_enclave *enclave, int row) {
    double start = microseconds();
    if (row == 1)
        check(make_ocalls(enclave, CALLS));
    else
        for (int call = 0; call < CALLS; call++) check(ecall(enclave, bytes, row ? sizeof bytes : 0));
    return (microseconds() - start) / CALLS;
}

static int compare(const void *one, const void *other) {
    double difference = *(const double *)one - *(const double *)other;
    return (difference > 0) - (difference < 0);
}

int main(int argc, char **argv) {
    if (argc != 4) errx(2, "usage: host ENCLAVE CLOISTER-CAPSULE ROUNDS");
    int rounds = atoi(argv[3]);
    const enum cloister_confinement confinements[] = {CLOISTER_UNCONFINED, CLOISTER_PROCESS, CLOISTER_KEYS};
    struct cloister_options options = {.version = CLOISTER_OPTIONS_VERSION, .platform = CLOISTER_SGX_MODEL, .program = argv[2]};
    cloister_enclave *enclaves[3];
    int modes = 0;
    for (; modes < 3; modes++) {
        options.confinement = confinements[modes];
        cloister_status status = cloister_load(argv[1], &calls_interface, &options, &enclaves[modes]);
        if (status != CLOISTER_OK && options.confinement == CLOISTER_KEYS) break;
        check(status);
    }
    if (modes < 3) printf("Keys were not measured: %s\n\n", cloister_error());

    puts("| On sgx-model, µs | Unconfined | In a process | With keys |\n|---|---|---|---|");
    for (int row = 0; row < 3; row++) {
        double times[modes][rounds];
        for (int turn = 0; turn < modes * rounds; turn++) times[turn % modes][turn / modes] = measure(enclaves[turn % modes], row);
        printf("| %s |", ROWS[row]);
        for (int mode = 0; mode < modes; mode++) {
            qsort(times[mode], rounds, sizeof(double), compare);
            printf(" %.1f |", times[mode][rounds / 2]);
        }
        puts(modes < 3 ? " |" : "");
    }
}
