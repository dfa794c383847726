# shellcheck shell=bash
# Under a manifest, signed or not, nothing that comes from the layer is a trusted file.
mkdir -p app/listed app/unlisted && cp /bin/true app/listed && cp /bin/true app/unlisted && cp /bin/true app/library
cat > app/main.py << 'END'
import errno, mmap, os, subprocess
def outcome(action):
    try: action(); return "ok"
    except OSError as error: return errno.errorcode[error.errno]
def start(path): return outcome(lambda: subprocess.check_call([path]))
def map_code(file): return mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC)
os.chdir("app")
early = open("library", "rb")
results = [start("listed/true"), outcome(lambda: map_code(early))]
with open("library", "r+b") as file: file.write(b"-NEW")
os.chmod("listed/true", 0o755); os.rename("unlisted", "listed/moved")
results += [start("listed/true"), start("listed/moved/true"), outcome(lambda: map_code(open("library")))]
print(*results, map_code(early)[1:4].decode())
END
library=$(python3 -c 'import os; print(os.path.dirname(os.__file__))')
mapfile -t needed < <(ldd /usr/bin/python3 | grep -o '/[^ ]*')
cat > app.toml << END
version = 1
program = "/usr/bin/python3"
arguments = ["-S", "app/main.py"]
user = "0:0"
layer = { file = "vol" }
[files]
trusted = ["app", "/usr/bin/python3", "$library"$(printf ', "%s"' "${needed[@]}")]
[code]
programs = ["app/listed"]
END
cp vol empty
app() { cp empty vol && cloister run --key-file key --manifest "$@"; }
same "$(app app.toml)" 'ok ok EACCES EACCES EPERM ELF'
(cat app.toml && echo 'generate = true') > open.toml
same "$(app open.toml)" 'ok ok ok EACCES ok NEW'

openssl genpkey -quiet -algorithm rsa -pkeyopt rsa_keygen_bits:3072 -out signing && openssl pkey -in signing -pubout > signer
cloister sign app.toml --key signing -o app.signed > /dev/null 2>&1
same "$(app app.signed --signer signer)" 'ok ok EACCES EACCES EPERM ELF'
