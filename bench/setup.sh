#!/usr/bin/env bash
# usage: setup.sh [gosched|gosched-sim|web|tools|go|tokio|may|threads|java|turmoil]...
# Builds the named programs, or all of them, into target/bench. Safe to run again.
# Go and a JDK are installed with micromamba into $PEERS_DIR, which also holds the peers' build caches.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
cache=$(realpath -m "${PEERS_DIR:-$HOME/.cache/gosched-peers}")
out=$(realpath -m ../target/bench)
mkdir -p "$cache" "$out"

build_gosched() {
    cargo build --quiet --profile measure --package gosched-bench --target-dir ../target
    ln -sf ../measure/gosched-bench "$out/gosched"
}

build_gosched-sim() {
    cargo build --quiet --profile measure --package gosched-bench --features sim --target-dir ../target/sim
    ln -sf ../sim/measure/gosched-bench "$out/gosched-sim"
}

build_tools() {
    cargo build --quiet --release --package bench-tools --target-dir "$cache/tools"
    install "$cache"/tools/release/{load,probe} "$out/"
}

go_program() { # its name, then its folder in peers/go
    [ -x "$cache/go/bin/go" ] || micromamba create -y -q -p "$cache/go" -c conda-forge go=1.26
    env -u GOROOT CGO_ENABLED=0 GOTOOLCHAIN=local GOCACHE="$cache/gocache" GOPATH="$cache/gopath" \
        "$cache/go/bin/go" build -C peers/go -buildvcs=false -o "$out/$1" "$2"
}

build_go() { go_program go .; }

build_web() {
    cargo build --quiet --profile measure --package bench-web --target-dir ../target
    ln -sf ../measure/{gosched,tokio}-web "$out/"
    go_program go-web ./web
}

build_rust_peer() {
    cargo build --quiet --release --manifest-path peers/rust/Cargo.toml --target-dir "$cache/target" --bin "$1"
    install "$cache/target/release/$1" "$out/$1"
}

build_java() {
    [ -x "$cache/jdk/bin/javac" ] || micromamba create -y -q -p "$cache/jdk" -c conda-forge openjdk=25
    "$cache/jdk/bin/javac" -d "$out/classes" peers/java/Peers.java
    # Without trackAllThreads=false, every virtual thread is entered in a global set for thread dumps.
    cat > "$out/java" <<END
#!/bin/sh
exec "$cache/jdk/bin/java" --enable-native-access=ALL-UNNAMED -Djdk.trackAllThreads=false -cp "$out/classes" Peers "\$@"
END
    chmod +x "$out/java"
}

[ $# -gt 0 ] || set -- gosched gosched-sim web tools go tokio may threads java turmoil
for program; do
    case $program in
        gosched | gosched-sim | web | tools | go | java) "build_$program" ;;
        tokio | may | threads | turmoil) build_rust_peer "$program" ;;
        *) echo "setup.sh: unknown program '$program': expected gosched, gosched-sim, web, tools, go, tokio, may, threads, java or turmoil" >&2; exit 2 ;;
    esac
done
