#!/usr/bin/env bash
# Builds the image of an earlier commit with that commit's own Makefile, for the upgrade scenario.
# The result is the commit's source tree in target/releases/COMMIT, with its image in target/image.
# It is built only once. Run `make image` first, which installs the tools and compiles the dependencies.
set -euo pipefail

die() { echo "build-release.sh: $*" >&2; exit 1; }

[ $# = 1 ] || die "usage: e2e/build-release.sh COMMIT"
commit=$1
# A branch would move while its cached image stayed the same.
[[ $commit =~ ^[0-9a-f]{7,40}$ ]] || die "give a commit's hash, and not '$commit'"

cd "$(dirname "$0")/.."
release=$PWD/target/releases/$commit
[ ! -f "$release/target/image/sbd-operator.tar" ] || exit 0

if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
  if [ "$(git rev-parse --is-shallow-repository 2>/dev/null)" = true ]; then
    die "this clone is shallow, and lacks the commit $commit: run 'git fetch --unshallow'"
  fi
  die "git cannot find the commit $commit in $PWD: use a git clone with the whole history"
fi

# The tree gets its final name last, so that an interrupted build is never taken for a finished one.
partial=$release.partial
rm -rf "$partial" "$release"
mkdir -p "$partial/target"
git archive "$commit" | tar -x -C "$partial"
ln -s "$PWD/target/tools" "$partial/target/tools"

# The two trees must not share a target directory. Cargo gives their crates the same file names and
# compares only modification times, so it would take one tree's binaries for the other's. Instead,
# this copies the compiled dependencies, and removes the workspace's own crates from the copy.
triple=$(rustc --print host-tuple)
for directory in release "$triple"; do
  [ ! -d "target/$directory" ] || cp -a --reflink=auto "target/$directory" "$partial/target/"
done
(
  cd "$partial"
  export CARGO_TARGET_DIR=$partial/target
  cargo clean --quiet --workspace --release --target "$triple"
  # The caller's make variables are for the current Makefile, and the tools are there already.
  MAKEFLAGS='' make --assume-old=tools image
)

rm -rf "${partial:?}"/target/{release,"$triple"}
mv "$partial" "$release"
