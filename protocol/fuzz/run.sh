#!/bin/sh
# Runs each fuzz target for some seconds (default 30), on stable Rust. Needs a C++ compiler.
set -eu
cd "$(dirname "$0")"

# With an explicit --target, Cargo does not apply RUSTFLAGS to build scripts and macros.
host=$(rustc --print host-tuple)
export RUSTFLAGS="-Cpasses=sancov-module"
for flag in level=4 inline-8bit-counters pc-table trace-compares; do
    RUSTFLAGS="$RUSTFLAGS -Cllvm-args=-sanitizer-coverage-$flag"
done

mkdir -p corpus/sector corpus/record corpus/datagram
cp seeds/record/* corpus/record
cp seeds/datagram/* corpus/datagram
cat seeds/datagram/* >corpus/datagram/all
for target in sector record datagram; do
    cargo run --profile fuzz --features libfuzzer --target "$host" --bin "$target" -- \
        "corpus/$target" -max_total_time="${1:-30}" -max_len=2048 -len_control=0
done
