#!/usr/bin/python3
"""Child processes, started in each of Python's ways."""
import concurrent.futures
import os
import signal
import subprocess
import sys

data = os.urandom(1 << 20)
assert subprocess.run(["cat"], input=data, capture_output=True, check=True).stdout == data

result = subprocess.run("echo out; echo error >&2; exit 3", shell=True, capture_output=True, text=True)
assert (result.returncode, result.stdout, result.stderr) == (3, "out\n", "error\n")

code = "import os; print(os.getcwd(), os.environ['NAME'], os.getsid(0) == os.getpid())"
output = subprocess.check_output([sys.executable, "-c", code], cwd="/usr", env={"NAME": "x"}, start_new_session=True)
assert output == b"/usr x True\n"

try:
    subprocess.run(["no-such-program"])
except FileNotFoundError as error:
    print(error)
try:
    subprocess.run(["sleep", "1000"], timeout=0.05)
except subprocess.TimeoutExpired:
    print("timed out")

with subprocess.Popen(["sleep", "1000"]) as child:
    child.terminate()
assert child.returncode == -signal.SIGTERM

with concurrent.futures.ThreadPoolExecutor(4) as pool:
    assert list(pool.map(lambda n: int(subprocess.check_output(["echo", str(n)])), range(20))) == list(range(20))

assert os.waitpid(os.posix_spawn("/bin/false", ["false"], {}), 0)[1] == 1 << 8
if (child := os.fork()) == 0:
    os._exit(7)
assert os.waitpid(child, 0) == (child, 7 << 8)
print("done")
