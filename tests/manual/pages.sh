# shellcheck shell=bash disable=SC2016,SC2154 # The page's commands expand them, and the prelude sets the port.
# What each page of the manual needs, and what is done with each of its blocks.

OUTSIDE='it needs an outside host' QEMU='the test "guardian" boots the guest'

python_app() { echo 'print("the app ran")' > app.py; }
python_server() { echo "import http.server as it; it.test(it.SimpleHTTPRequestHandler, bind='127.0.0.1', port=$port)" > app.py; }
c_program() { printf '#include <stdio.h>\nint main(void) { puts("%s ran"); }\n' "$1" > "$1.c"; }
script() { printf '#!/bin/sh\n%s\n' "$2" > "$1" && chmod +x "$1"; }
small_manifest() { quietly init -o app.toml -- echo 'the app ran'; }
quietly() { cloister "$@" > ~/said 2>&1 || complain "$*: $(cat ~/said)"; }
new_volume() { quietly key new --volume "$2" && quietly volume create "$1" --key-file "$2"; }
small_image() { add_programs tree /usr/bin/echo && make_image "$1" '{"Cmd":["/usr/bin/echo","the image ran"]}' tree; }
sign_app() { quietly key new --signing publisher && quietly sign app.toml --key publisher -o app.signed; }

case $PAGE in
README.md)
    python_app && c_program server && echo 'server:' > Makefile && small_image postgres
    instead '--listen 8000 -- python3 -m http.server' "--listen $port -- python3 -m http.server $port & served"
    follow 'make -j4' && printed 'the app ran' 'Directory listing' 'exit_group' 'direct platform can run here'
    follow 'key new --signing' && same "$(grep -c 'the app ran' "$output")" 2
    follow 'volume create'
    rm server
    instead '--platform sgx ' '--platform sgx-model '
    follow '--image postgres' && printed 'the image ran' sha256:
    follow '--domains-only' && printed 'server ran'
    follow 'sem run' && printed 'the app ran'
    leave 'guardian run' "$QEMU"
    ;;
docs/attestation.md)
    sign_shell app
    cloister run --platform sgx-model --manifest app.signed -- '/usr/bin/cat /dev/attestation/quote' > quote.bin
    omit 'attest connect' "$OUTSIDE; tests/deployment/attestation.sh has a server of its own"
    instead '> policy.toml' '--allow-model > policy.toml'
    instead ' --pccs https://pccs.example:8081' ''
    follow 'attest verify' && printed 'accepted quote.bin'
    ;;
docs/cc.md)
    c_program hello
    printf '%s\n' 'AC_INIT(hello, 1)' AC_PROG_CC 'AC_CONFIG_FILES(Makefile)' AC_OUTPUT > configure.ac && autoconf
    printf 'made: hello.c\n\t@CC@ hello.c -o made\n' > Makefile.in
    printf '%s\n' 'cmake_minimum_required(VERSION 3.13)' 'project(hello C)' 'add_executable(hello hello.c)' > CMakeLists.txt
    follow 'hello.c' && printed 'hello ran'
    quietly verify made && quietly verify build/hello
    leave CLOISTER_SOURCES 'it needs the releases of GCC and musl; the test "domains" checks how they are looked for'
    follow --prepare
    { printf '\n%.0s' {1..11} && echo 'void set(void) { __asm__("wrpkru"); }'; } > keys.c
    quoted 1 cloister cc -c keys.c
    ;;
docs/command-line.md)
    small_manifest && sign_app && python_app && new_volume data.vol data.key
    mkdir ~/data && echo 'the data' > ~/data/file && printf 'all:\n\t@echo $$CC $$(cat /data/file) > made\n' > Makefile
    follow 'make -j4' && same "$(grep -c 'the app ran' "$output")" 2
    same "$(cat made)" 'gcc the data'
    leave EACH_VARIABLE 'it is what the stub runs, with placeholders'
    ;;
docs/containers.md)
    small_image redis && quietly key new --signing publisher
    omit docker:// "$OUTSIDE"
    omit kubectl 'it needs a cluster; tests/deployment/long/kubernetes.sh has one'
    instead 0.0.0.0 127.0.0.1 && instead 6379 "$port" && instead keys.example:8443 "localhost:$port"
    follow '--image redis' && printed 'the image ran' sha256:
    sign_shell app '[key-server]' "identity = '$(cloister keyserver init keys 2> /dev/null)'" 'application = "app"' 'files = ["token"]'
    follow '--platform sgx'
    grep -q sgx.intel.com image/kubernetes.json
    ;;
docs/domain-processes.md)
    c_program server
    follow server.c && printed 'server ran'
    ;;
docs/domains.md)
    c_program hello
    follow hello.c && printed 'hello is verified' 'hello ran'
    ;;
docs/edl.md)
    sed -n '/^enclave {/,/^};/p' "$PROJECT/$PAGE" > app.edl
    echo 'enclave { untrusted { int open_file([in, string] const char *name); }; };' > files.edl
    follow 'cloister edl'
    same "$(echo app_*)" 'app_t.c app_t.h app_t.rs app_u.c app_u.h app_u.rs'
    ;;
docs/embedding.md) leave '' 'it needs the SDK, from Cargo; the tests of tests/capsule build the examples' ;;
docs/enclave-domains.md) leave chrt 'it is a measurement, at a real-time priority' ;;
docs/guardian.md)
    leave --sysroot "it needs Debian's packages for arm64; the test \"guardian\" runs that server"
    omit 'guardian run' "$QEMU"
    c_program hello
    follow 'guardian adapt'
    [ -x hello.adapted ]
    ;;
docs/init.md)
    mkdir out && python_server
    instead '--listen 8000 -- python3 app.py' "--listen $port -- python3 app.py & served"
    instead '--signer publisher.pub' '--signer publisher.pub & served'
    follow '--listen' && printed 'Directory listing'
    echo 'import sqlite3' > app.py
    follow --export
    rm app.toml
    omit gramine-manifest "it is Gramine's"
    cat > app.manifest << 'END'
libos.entrypoint = "/usr/bin/true"
loader.env.LD_LIBRARY_PATH = "/lib"
fs.mounts = [{ path = "/usr/bin/true", uri = "file:/usr/bin/true" }, { path = "/lib", uri = "file:/usr/lib/gramine/runtime/glibc" }]
sgx.trusted_files = ["file:/usr/bin/true", "file:/usr/lib/gramine/runtime/glibc/"]
END
    follow --from-gramine
    quietly run --manifest app.toml
    ;;
docs/key-server.md)
    publish() {
        sign_shell db '[key-server]' "identity = '$(cloister keyserver identity keys)'" 'application = "db"' \
            'variables = { WORD = "password" }' '[[volume]]' 'file = "data.vol"' 'folder = "/data"' 'secret = "data"' &&
            cloister attest policy db.signed --allow-model > policy.toml && cp keys/tls.pem .
    }
    export password=sesame
    instead keys.example localhost && instead 0.0.0.0 127.0.0.1 && instead 8443 "$port"
    instead '--pccs https://pccs.example:8081 &' '& awaiting grep -q listening "$output" && publish'
    instead '--platform sgx ' '--platform sgx-model '
    instead '-ca tls.pem' "-ca tls.pem -- 'echo open \$WORD'"
    follow 'keyserver init' && printed x25519: 'open sesame'
    ;;
docs/layer.md)
    mkdir -p package/{DEBIAN,usr/bin} && chmod -R 755 package && script package/usr/bin/hello 'echo hello ran'
    printf '%s\n' 'Package: hello' 'Version: 1' 'Architecture: all' 'Maintainer: nobody' 'Description: greets' > package/DEBIAN/control
    dpkg-deb --root-owner-group --build package hello.deb > /dev/null
    quietly key new --volume data.key
    follow 'dpkg -i' && printed 'hello ran' usr/bin/hello
    ;;
docs/manifest.md)
    sed -n '/^```toml$/,/^```$/{/^```$/q;/^```/!p}' "$PROJECT/$PAGE" | sed "s/8000/$port/" > app.toml
    mkdir out && python_app && sign_app
    follow '--manifest app.toml'
    same "$(grep -c 'the app ran' "$output")" 2
    sed -i '/^\[files\]/a read_only = []' app.toml
    quoted 125 cloister run --manifest app.toml
    ;;
docs/network.md)
    omit example.org "$OUTSIDE; the test \"network\" has one of its own"
    instead 'http.server 8000' 'http.server 8000 & served' && instead 8000 "$port"
    follow http.server && printed 'Directory listing'
    ;;
docs/operation.md)
    cat > app.py << 'END'
import ctypes, time
open("/tmp/started", "w")
while True:
    ctypes.pythonapi.PyObject_Print(ctypes.py_object(""), ctypes.c_void_p.in_dll(ctypes.CDLL(None), "stdout"), 1)
    time.sleep(0.05)
END
    instead 'app.py &' 'app.py & awaiting cloister exec --debug-socket app.sock test -e /tmp/started'
    if [ "$(id -u)" != 0 ] && grep -qs '[^0]' /proc/sys/kernel/yama/ptrace_scope; then
        omit 'cloister gdb' 'Yama lets only root attach to a process'
        follow --debug-socket && printed started
    else
        follow --debug-socket && printed started 'Breakpoint 1, '
    fi
    ;;
docs/semaphore-library.md | docs/semaphores.md)
    # The set keeps the service from ending, however slow the machine.
    echo 'import ctypes; assert ctypes.CDLL(None).semget(0, 1, 0o600) >= 0; print("the app ran")' > app.py
    [ "$PAGE" != docs/semaphores.md ] || omit file-vault 'the test "semaphores" runs it'
    follow 'sem status' && printed 'the app ran' sgx-model
    cloister sem stop
    ;;
docs/sgx.md)
    small_manifest && python_app && quietly key new --signing release.key
    instead '--platform sgx ' '--platform sgx-model '
    follow 'cloister measure'
    same "$(grep -c 'the app ran' "$output")" 2
    ;;
docs/signing.md)
    small_manifest
    follow 'key new' && printed 'The signature is good' && grep -qx 'the app ran' "$output"
    mkdir app && touch app/file && git init --quiet
    GIT_COMMITTER_DATE='@1700000000 +0000' git -c user.name=a -c user.email=a@localhost commit --quiet --allow-empty -m first
    follow 'git log'
    same "$(stat -c %Y app/file)" 1700000000
    leave pkcs11-tool 'it needs SoftHSM and OpenSC; the test "signing" has OpenSSL in their place'
    ;;
docs/testing.md) leave 'BINARY CASE' 'it has placeholders' ;;
docs/tutorial-*.md) leave '' 'it takes minutes, and is a test in tests/deployment/long' ;;
docs/verifier.md)
    cp "$PROJECT/tests/guests/domains/sample-version-1" app
    sed 's/# The tests put other instructions here./nop; wrgsbase %rax/' "$PROJECT/tests/guests/domains/sample.s" | as -o edited.o
    ld -z separate-code -z noexecstack edited.o -o edited
    instead 'verify edited' 'verify edited; [ $? = 1 ]'
    follow 'verify app'
    ;;
docs/volumes.md)
    mkdir reports && echo figures > reports/first
    follow 'key new'
    diff -r reports copy
    new_volume app.vol app.key && new_volume models.vol vendor.key && script serve 'touch /data/new && ! touch /models/new'
    follow --ro-volume
    same "$(cloister volume check app.vol --key-file app.key 2> /dev/null)" "$(cat app.root)"
    rm data.vol && script job 'touch /data/new'
    follow --expect-root
    same "$(cloister volume check data.vol --key-file data.key 2> /dev/null)" "$(cat data.root)"
    ;;
examples/README.md) leave run.sh '`cargo xtask examples` runs every recipe' ;;
esac
