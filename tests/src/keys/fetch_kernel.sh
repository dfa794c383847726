#!/bin/sh
# Puts a Debian kernel, and the modules that the arguments name, in the new folder `kernel`.
# apt has the machine's mirrors and keys but lists of its own, so it needs no root and changes nothing.
set -eu
mkdir -p lists/partial cache unpacked kernel
printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success > settings
private() {
    "$@" --config-file settings -o "Dir::State::lists=$PWD/lists" -o "Dir::Cache=$PWD/cache"
}

# A repository that fails matters only if no other has a kernel.
private apt-get update || true
# The usual kernel of Debian 12 is too old.
for family in linux-image-6.12-amd64 linux-image-amd64; do
    release=$(private apt-cache depends $family | sed -n 's/.*Depends: linux-image-//p')
    [ -z "$release" ] || break
done
# Later releases split a kernel into several packages.
for part in image binary modules; do
    private apt-get download "linux-$part-$release" || true
done

for package in ./*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x -C unpacked --wildcards '*/vmlinuz*' '*/9p*.ko.xz' '*/netfs.ko.xz' || true
done
for file in 'vmlinuz*' "$@"; do
    mv "$(find unpacked -type f -name "$file" | head -n 1)" "kernel/${file%\*}"
done
