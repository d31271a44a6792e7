#!/usr/bin/env bash
# Packs the command line for this machine's architecture, and lists the checksum of every archive in the folder.
#
#   dist.sh FOLDER CARGO_PROFILE
set -euo pipefail
folder=$1 profile=$2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$(dirname "$0")/assemble.sh" "$work/image" "$profile"
refit=$work/image/usr/local/bin/refit

version=$("$refit" --version | cut -d' ' -f2)
architecture=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
name=refit-$version-linux-$architecture

umask 022
# The agent beside it is for --agent-file, on machines of another architecture or system.
install -D -t "$work/$name" "$refit" "$refit-agent"
install -m 644 -t "$work/$name" LICENSE README.md
ln -s refit "$work/$name/kubectl-refit"
mkdir "$work/$name/completions"
for shell in bash fish zsh; do
  "$refit" completions $shell >"$work/$name/completions/refit.$shell"
done

mkdir -p "$folder"
tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -C "$work" -c "$name" | gzip -n >"$work/archive"
mv "$work/archive" "$folder/$name.tar.gz"
(cd "$folder" && sha256sum -- *.tar.gz >SHA256SUMS)
echo "Wrote $folder/$name.tar.gz and $folder/SHA256SUMS"
