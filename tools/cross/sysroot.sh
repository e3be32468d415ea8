#!/usr/bin/env bash
# sysroot.sh ARCH VERSION FOLDER: unpack Debian's Python VERSION for ARCH (arm64 or amd64).
# apt gets a state of its own, so this needs no root and changes nothing on the host.
set -euo pipefail
arch=$1 version=$2 root=$3

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir -p "$state/lists/partial" "$state/cache/archives/partial" "$root"
touch "$state/status"
printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >"$state/no-hooks"
apt=(apt-get -qq -o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o "Dir::State=$state"
  -o "Dir::State::status=$state/status" -o "Dir::Cache=$state/cache"
  -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1 -c "$state/no-hooks")

"${apt[@]}" update
"${apt[@]}" install -y --download-only --no-install-recommends \
  "python$version" "libpython$version-dev" libstdc++6 || {
  echo "Emulation needs the Python version that Debian ships; try PYTHON=/usr/bin/python3." >&2
  exit 1
}
for package in "$state"/cache/archives/*.deb; do
  dpkg-deb --extract "$package" "$root"
done

# An absolute link would lead out of the sysroot.
find "$root" -type l -lname '/*' | while read -r link; do
  ln -sfnr "$root$(readlink "$link")" "$link"
done
# Debian 13 and later keep everything under /usr.
for folder in lib lib64; do
  [ -e "$root/$folder" ] || ln -s "usr/$folder" "$root/$folder"
done
