// The vault. The host chooses how many threads call it at once, so it takes a lock.
#include <stdatomic.h>
#include <string.h>

#include "vault_t.h"

static atomic_flag busy;
static char kept[64];
static uint32_t kept_pin;
static int tries;

bool store(uint32_t pin, const char *secret) {
    if (!secret || strlen(secret) >= sizeof kept) return false;
    while (atomic_flag_test_and_set(&busy)) {}
    memset(kept, 0, sizeof kept);
    memcpy(kept, secret, strlen(secret));
    kept_pin = pin;
    tries = 3;
    atomic_flag_clear(&busy);
    return true;
}

enum answer fetch(uint32_t pin, char *secret, size_t room) {
    while (atomic_flag_test_and_set(&busy)) {}
    enum answer result = tries == 0 ? LOCKED : pin == kept_pin ? OPENED : WRONG_PIN;
    if (result == OPENED && secret) memcpy(secret, kept, room < sizeof kept ? room : sizeof kept);
    int left = tries -= result == WRONG_PIN;
    atomic_flag_clear(&busy);
    if (result == WRONG_PIN) alarm_raised(left);
    return result;
}
