#!/usr/bin/env bash
# Builds Refit's image: two static programs and nothing else.
#
#   build.sh NAME ARCHIVE CARGO_PROFILE
set -euo pipefail
name=$1 archive=$2 profile=$3

[ "$(uname -s)" = Linux ] || { echo "The image holds Linux programs; build it on Linux." >&2; exit 1; }
built=${CARGO_TARGET_DIR:-target}/${profile/#dev/debug}
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"

for program in refit refit-agent; do
  # The flag reaches only the last link, so every dependency is shared with an ordinary build.
  cargo rustc --locked --profile "$profile" -p $program --bin $program -- -C target-feature=+crt-static
  install -D "$built/$program" "$root/usr/local/bin/$program"
  # Cargo keeps both links, and points this one name at whichever was asked for last.
  if ldd "$root/usr/local/bin/$program" 2>/dev/null | grep -q '=>'; then
    echo "$built/$program is not static; another build may have replaced it just now. Run this again." >&2
    exit 1
  fi
  echo "$program is static and takes $(($(stat -c %s "$root/usr/local/bin/$program") / 1024)) KiB"
done

mkdir -p "$(dirname "$archive")"
"$(dirname "$0")/pack.sh" "$name" "$root" "$archive" 65532:65532 /usr/local/bin/refit
echo "Wrote $name to $archive"
