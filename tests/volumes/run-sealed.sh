# shellcheck shell=bash
# Volumes whose keys an enclave seals: on the model, unless `cargo xtask hardware-check` says otherwise.
export CLOISTER_PLATFORM=${CLOISTER_PLATFORM:-sgx-model} CLOISTER_MODEL_SECRET=$PWD/machine

sealed() { cloister run --volume "$1" --seal "$2" "${@:3}"; }

# The first run makes both files, and neither shows anything.
sealed new:/data signer sh -c 'echo marmalade > /data/file'
same "$(sealed new:/data signer cat /data/file)" marmalade
same "$(cat new new.seal | grep -ac marmalade)" 0
same "$(sealed new:/data signer sh -c 'wc -c < new.seal')" 0
fails 125 'sealed to another signer or product, machine or folder' sealed new:/other signer true
if [ "$CLOISTER_PLATFORM" = sgx-model ]; then
    fails 125 'sealed to another' sealed new:/data signer --model-secret another true
fi
fails 125 'which takes an enclave' sealed new:/data signer --platform direct true

# An unsigned run's enclave measures the whole command.
count='echo x >> /data/runs; wc -l < /data/runs'
same "$(sealed own:/data enclave sh -c "$count") $(sealed own:/data enclave sh -c "$count")" '1 2'
fails 125 'sealed to another enclave' sealed own:/data enclave cat /data/runs

# A key that the user has can be sealed, and still works by itself.
fails 125 'it has no sealed key' sealed vol:/data signer true
cloister key new --volume wrong 2> /dev/null
fails 125 'wrong key' sealed vol:/data signer --key-file wrong true
sealed vol:/data signer --key-file key true
sealed vol:/data signer sh -c 'echo both > /data/file'
same "$(volume get /file -)" both

# Damage and loss are named, and nothing is replaced.
cp new.seal saved
flip new.seal 80
fails 125 'sealed to another' sealed new:/data signer true
cp saved new.seal && truncate -s -1 new.seal
fails 125 'its .seal file is damaged' sealed new:/data signer true
cp saved new.seal && flip new.seal 17
fails 125 'its sealed key has version 257' sealed new:/data signer true
cp saved new.seal && mv new moved
fails 125 'it does not exist' sealed new:/data signer true
mv moved new
same "$(cloister run --ro-volume new:/data --seal signer cat /data/file)" marmalade

# A first run that was cut short has left its key and no header. Without that key, the file is someone else's.
sealed cut:/data signer true
head -c 100000 /dev/zero | tee cut > zeros
same "$(sealed cut:/data signer sh -c 'echo again > /data/file; cat /data/file')" again
fails 125 'it has no sealed key' sealed zeros:/data signer true
