#!/usr/bin/env bash
# usage: hash_tree.sh [DIRECTORY]
# Checks that the hash_tree example gives sha256sum's lines for DIRECTORY (default: /usr/share), then times both.
set -euo pipefail
tree=$(realpath "${1:-/usr/share}")
cd "$(dirname "${BASH_SOURCE[0]}")/.."
cargo build --quiet --release --package gosched-examples --example hash_tree --target-dir target

hash_tree() { GOSCHED_PROCS=2 target/release/examples/hash_tree "$tree"; }
find_xargs() { find "$tree" -type f -print0 | xargs -0 -r -P"${1:-2}" -n1000 sha256sum; }

# Parallel sha256sums tear each other's lines, so the check uses one at a time. It also fills the page cache.
cmp <(hash_tree | LC_ALL=C sort) <(find_xargs 1 | LC_ALL=C sort)
echo "The same $(hash_tree | wc -l) lines, for $(du -sh --apparent-size "$tree" | cut -f1)."
printf '\n| program | wall s | user s | system s |\n|---|---|---|---|\n'
for program in hash_tree find_xargs hash_tree find_xargs hash_tree find_xargs; do
    TIMEFORMAT="| $program | %R | %U | %S |"
    { time "$program" > /dev/null 2>&3; } 3>&2 2>&1
done
