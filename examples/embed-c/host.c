// Keeps a secret in the vault, which it confines in the best way that the machine allows.
#include <err.h>
#include <stdio.h>

#include "vault_u.h"

void alarm_raised(int tries_left) {
    printf("wrong PIN; %d tries left\n", tries_left);
}

static void check(cloister_status status) {
    if (status != CLOISTER_OK) errx(1, "%s", cloister_error());
}

int main(int argc, char **argv) {
    if (argc != 2) errx(2, "usage: host ENCLAVE");
    // On a machine with SGX2, say CLOISTER_SGX.
    struct cloister_options options = {.version = CLOISTER_OPTIONS_VERSION, .platform = CLOISTER_SGX_MODEL};
    cloister_enclave *vault;
    check(cloister_load(argv[1], &vault_interface, &options, &vault));

    check(store(vault, NULL, 1234, "under the mat"));
    for (uint32_t pin = 1233; pin <= 1234; pin++) {
        char secret[64];
        enum answer result;
        check(fetch(vault, &result, pin, secret, sizeof secret));
        // The enclave is not trusted to end the string.
        if (result == OPENED) printf("the secret is: %.*s\n", (int)sizeof secret, secret);
    }
    cloister_unload(vault);
}
