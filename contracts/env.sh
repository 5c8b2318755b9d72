# Source from the contracts folder. The wrappers in node_modules/.bin discard exit codes,
# so only the native binaries go on the path.
for tool in forge anvil; do
  for dir in "$PWD"/node_modules/@foundry-rs/"$tool"-*/bin; do PATH="$dir:$PATH"; done
done
export PATH
