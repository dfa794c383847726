// Counts primes in worker threads, then passes the count through two child processes.
"use strict";

const { execFileSync, fork } = require("node:child_process");
const { once } = require("node:events");
const { Worker, isMainThread, workerData } = require("node:worker_threads");

const WORKERS = 4;
const SHARE = 250_000;

function isPrime(number) {
  for (let divisor = 2; divisor * divisor <= number; divisor++) {
    if (number % divisor === 0) return false;
  }
  return number > 1;
}

function count({ start, total }) {
  for (let number = start; number < start + SHARE; number++) {
    if (isPrime(number)) Atomics.add(total, 0, 1);
  }
}

async function main() {
  const total = new Int32Array(new SharedArrayBuffer(4));
  const work = (_, index) => once(new Worker(__filename, { workerData: { start: index * SHARE, total } }), "exit");
  await Promise.all(Array.from({ length: WORKERS }, work));

  const child = fork(__filename, ["child"]);
  child.send(total[0]);
  const [sentence] = await once(child, "message");
  child.kill();
  const [, signal] = await once(child, "exit");

  console.log(execFileSync("tr", ["a-z", "A-Z"], { input: sentence, encoding: "utf8" }));
  console.log(`The child ended with ${signal}`);
}

if (!isMainThread) count(workerData);
else if (process.argv[2] === "child") process.on("message", (total) => process.send(`${total} primes below a million`));
else main();
