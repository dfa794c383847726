# shellcheck shell=bash
# Every later version must open a volume whose key was sealed in version 1. The sample was made by this command, with
#   sh -c 'echo marmalade > /data/file'
printf 'cloister-volume-key-1:%s\n' "$(printf '07%.0s' {1..32})" > sevens
tar -xJf "${CLOISTER%/*}/sample.xz"
same "$(cloister run --platform sgx-model --model-secret sevens --volume sample:/data --seal signer cat /data/file)" marmalade
