// A host that loads the hostile enclave with several options, and prints what confines it.
#include <stdio.h>

#include "hostile_u.h"

void withdraw(const uint64_t *amount) {
    (void)amount;
}

void print(const char *text, uint64_t *reply, size_t count) {
    (void)text, (void)reply, (void)count;
}

static void load(const char *path, struct cloister_options options) {
    static const char *const NAMES[] = {
        [CLOISTER_UNCONFINED] = "unconfined", [CLOISTER_PROCESS] = "process", [CLOISTER_KEYS] = "keys"};
    cloister_enclave *enclave;
    options.version = CLOISTER_OPTIONS_VERSION;
    options.platform = CLOISTER_SGX_MODEL;
    options.threads = 1;
    int has_failed = cloister_load(path, &hostile_interface, &options, &enclave) || keep(enclave, 0);
    puts(has_failed ? cloister_error() : NAMES[cloister_confinement_of(enclave)]);
    cloister_unload(enclave);
}

int main(int count, char **arguments) {
    uint8_t measurement[32];
    if (count != 3 || cloister_measure(arguments[1], 0, measurement)) return 1;
    for (size_t index = 0; index < sizeof measurement; index++) printf("%02x", measurement[index]);
    puts("");
    load(arguments[1], (struct cloister_options){.program = arguments[2]});
    load(arguments[1], (struct cloister_options){.confinement = CLOISTER_KEYS_OR_PROCESS});
    load(arguments[1], (struct cloister_options){.program = arguments[2], .confinement = CLOISTER_PROCESS});
    load(arguments[1], (struct cloister_options){.confinement = CLOISTER_KEYS});
    load(arguments[1], (struct cloister_options){.signature = "/dev/null"});
}
