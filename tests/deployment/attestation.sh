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

# Anyone can sign a debug enclave's measurement again. With the flag it runs, and without it, it must not.
sign_again() {
    /usr/bin/python3 - "$1" << 'END' > again.signed
import subprocess, sys
sign = lambda message: subprocess.check_output(["openssl", "dgst", "-sha256", "-sign", "publisher"], input=bytes(message))
file = bytearray(open("debug.signed", "rb").read())
end, sigstruct = 24 + int.from_bytes(file[20:24], "little"), file.index(bytes.fromhex("06000000e1000000"))
sign_enclave = lambda: sign(file[sigstruct:][:128] + file[sigstruct:][900:1028])
signature = file.index(sign_enclave())
file[sigstruct + 928], file[sigstruct + 1026] = int(sys.argv[1]), 9  # The attributes, and the version.
file[signature:signature + 384], file[end:end + 384] = sign_enclave(), sign(file[:end])
sys.stdout.buffer.write(file)
END
}
sign_again 6
fails 0 ran cloister run --manifest again.signed --debug-socket app.sock -- 'echo ran'
sign_again 4
fails 125 'lacks the debug flag' cloister run --manifest again.signed --debug-socket app.sock -- 'echo ran'

# What a client has a program quote could be the hash of its own key's claims. With attested TLS, that form is refused.
hash=$(printf %032d 0)
quote debug.signed "$hash" > /dev/null
fails 1 'not permitted' quote app.signed "$hash"
quote app.signed "$hash!" > /dev/null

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
fails 125 'is not just a certificate' cloister attest connect "localhost:$port" --policy server.toml --save-certificate publisher
fails 0 'HTTP/1.0 200' cloister attest connect "localhost:$port" --policy server.toml --talk <<< 'GET / HTTP/1.0'
pinned() { openssl s_client -connect "localhost:$port" -verify_return_error -verify_hostname localhost -CAfile "$1" < /dev/null; }
fails 0 'Verification: OK' pinned pinned.pem
fails 1 'verify error' pinned both.pem

# A server with no evidence.
start_key_server
fails 1 'holds no evidence' cloister attest connect "${CLOISTER_KEY_SERVER#https://}" --policy server.toml
