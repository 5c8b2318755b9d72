#!/usr/bin/env node
// Copies ABI and bytecode from forge's output to the Rust crate, or with --check compares them.
"use strict";
const fs = require("node:fs");
const path = require("node:path");

const TEMPLATES = ["CollarDeal", "CollarDealV2", "CommandSpec", "SwapDeal"];
// Constructor arguments become immutables, so `deployedBytecode` has zeros where a deployment has their values.
const CONFIGURED = ["TaskDeal"];
const PRACTICE = ["PracticeDeployer", "PracticeOracle", "PracticeToken", "PracticeWallet"];
const built = path.join(__dirname, "../release/out");
const committed = path.join(__dirname, "../../crates/odw-chain/artifacts");

function render(name) {
  const { abi, bytecode, deployedBytecode } = JSON.parse(
    fs.readFileSync(path.join(built, `${name}.sol`, `${name}.json`), "utf8"),
  );
  if (TEMPLATES.includes(name) && Object.keys(deployedBytecode.immutableReferences ?? {}).length > 0) {
    throw new Error(`${name} has an immutable, so its code hash would differ between deployments`);
  }
  const artifact = { abi, bytecode: bytecode.object, deployedBytecode: deployedBytecode.object };
  return `${JSON.stringify(artifact, null, 2)}\n`;
}

const wanted = new Map([...TEMPLATES, ...CONFIGURED, ...PRACTICE].map((name) => [`${name}.json`, render(name)]));

if (process.argv.includes("--check")) {
  const found = new Map(fs.readdirSync(committed).map((f) => [f, fs.readFileSync(path.join(committed, f), "utf8")]));
  const stale = [...new Set([...wanted.keys(), ...found.keys()])].filter((f) => wanted.get(f) !== found.get(f));
  if (stale.length > 0) {
    console.error(`artifacts differ from the source: ${stale.join(", ")}; run contracts/artifacts.sh`);
    process.exitCode = 1;
  } else {
    console.log(`${wanted.size} artifacts match the source`);
  }
} else {
  fs.mkdirSync(committed, { recursive: true });
  for (const [file, text] of wanted) fs.writeFileSync(path.join(committed, file), text);
}
