#!/bin/sh
# The File Vault, with someone tampering with its semaphores: first glibc's, and then the enclave's.
set -eu
cd "$(dirname "$0")"

cc -O2 -Wall -Wextra -pthread vault.c -o vault
echo "With glibc:"
python3 tamper.py ./vault
echo "With the enclave:"
python3 tamper.py cloister sem run --platform sgx-model -- ./vault
