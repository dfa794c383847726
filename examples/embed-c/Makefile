# Run `cargo xtask sdk` first, and have `cloister` on PATH.
SDK = ../../target/sdk
CFLAGS = -O2 -Wall -Wextra -Werror -I$(SDK)/include -Ibuild

run: build/host build/enclave
	PATH="$(SDK)/bin" LD_LIBRARY_PATH="$(SDK)/lib" build/host build/enclave

build/vault_t.c build/vault_u.c &: vault.edl
	cloister edl vault.edl --language c -o build

build/enclave: enclave.c build/vault_t.c
	$(CC) $(CFLAGS) -static-pie -nostdlib -fno-stack-protector -U_FORTIFY_SOURCE -o $@ $^ -L$(SDK)/lib -lcloister_capsule_runtime

build/host: host.c build/vault_u.c
	$(CC) $(CFLAGS) -o $@ $^ -L$(SDK)/lib -lcloister_capsule

.PHONY: run
