# shellcheck shell=bash
# Quotes and attested TLS, on the model.
export CLOISTER_PLATFORM=sgx-model

sign_shell app 'security-version = 3' 'attested-tls.names = ["localhost"]'
sign_shell debug 'security-version = 3' 'enclave.debug = true'
cloister attest policy app.signed --signer publisher.pub > strict.toml
cloister attest policy app.signed --allow-model > policy.toml
cloister attest policy app.signed --allow-model --by-signer > signer.toml
quote() { cloister run --manifest "$1" -- "printf '$2' > /dev/attestation/user_report_data && /usr/bin/cat /dev/attestation/quote"; }

quote app.signed hi > app.quote
cloister attest verify app.quote --policy policy.toml --report-data 6869 --json > verdict
same "$(json verdict '[it["evidence"][key] for key in ("mrenclave", "security_version", "debug", "model")]')" \
    "['$(cloister measure app.signed)', 3, False, True]"
fails 1 'from sgx-model' cloister attest verify app.quote --policy strict.toml
fails 1 'may be replayed' cloister attest verify app.quote --policy policy.toml --report-data 6868
sed 's/lowest-version = 3/lowest-version = 4/' signer.toml > newer.toml
fails 1 'its security version is 3' cloister attest verify app.quote --policy newer.toml
cloister attest collateral app.quote > collateral.json
fails 0 accepted cloister attest verify app.quote --policy signer.toml --collateral collateral.json
fails 1 'collateral has expired' cloister attest verify app.quote --policy policy.toml --collateral collateral.json \
    --at "$(date -u -d '+40 days' +%FT%TZ)"
fails 1 'not a DCAP quote' cloister attest verify app.toml --policy policy.toml
fails 125 'cannot use the policy' cloister attest verify app.quote --policy app.toml

# Debugging shows in the evidence.
quote debug.signed hi > debug.quote
fails 1 'a debug enclave' cloister attest verify debug.quote --policy signer.toml
sed -i 's/allow-debug = false/allow-debug = true/' signer.toml policy.toml
fails 0 'a debug enclave on sgx-model' cloister attest verify debug.quote --policy signer.toml
fails 1 'its measurement is' cloister attest verify debug.quote --policy policy.toml

# No program gets the kind of quote that releases secrets.
fails 1 'not permitted' quote app.signed 'Cloister key release, version 1\0'

# OpenSSL reads the model's chain, the key and the certificate.
cloister attest model-root > root.pem
sed -n 's/.*\(-----BEGIN\)/\1/; /-----BEGIN/,/-----END/p' app.quote > chain.pem
openssl verify -CAfile root.pem -untrusted chain.pem chain.pem > /dev/null
cloister run --manifest app.signed -- '/usr/bin/cat /dev/tls/*' > both.pem
same "$(openssl pkey -in both.pem -check -noout)" 'Key is valid'
same "$(openssl pkey -in both.pem -pubout)" "$(openssl x509 -in both.pem -pubkey -noout)"
openssl verify -check_ss_sig -CAfile both.pem -verify_hostname localhost both.pem > /dev/null
fails 0 accepted cloister attest verify both.pem --policy policy.toml

# An unmodified server, in a debug enclave whose measurement its own report tells.
port=$(free_port)
serve='cat /dev/attestation/report > /out/report; exec openssl s_server -quiet -www -key /dev/tls/key.pem -cert /dev/tls/certificate.pem'
mkdir out
cloister run --attested-tls localhost --listen "$port" --rw out:/out -- sh -c "$serve -accept $port" &
eventually openssl s_client -connect "localhost:$port" < /dev/null > /dev/null
printf '%s\n' 'version = 1' "mrenclave = ['$(od -An -v -tx1 -j64 -N32 out/report | tr -d ' \n')']" 'allow-debug = true' 'allow-model = true' > server.toml
fails 1 'its measurement is' cloister attest connect "localhost:$port" --policy policy.toml --save-certificate pinned.pem
[ ! -e pinned.pem ]
fails 0 accepted cloister attest connect "localhost:$port" --policy server.toml --save-certificate pinned.pem
fails 0 'HTTP/1.0 200' cloister attest connect "localhost:$port" --policy server.toml --talk <<< 'GET / HTTP/1.0'
pinned() { openssl s_client -connect "localhost:$port" -verify_return_error -verify_hostname localhost -CAfile "$1" < /dev/null; }
fails 0 'Verification: OK' pinned pinned.pem
fails 1 'verify error' pinned both.pem

# A server with no evidence.
start_key_server
fails 1 'holds no evidence' cloister attest connect "${CLOISTER_KEY_SERVER#https://}" --policy server.toml
