#!/bin/sh
# Unpacks Debian's arm64 packages of these names, and those that they depend on, in the new folder `root`.
# apt has the machine's mirrors and keys but lists of its own, so it needs no root and changes nothing.
set -eu
mkdir -p lists/partial cache/archives/partial root
: > status
printf '#clear %s;\n' APT::Update::Pre-Invoke APT::Update::Post-Invoke APT::Update::Post-Invoke-Success > settings
private() {
    apt-get --config-file settings -o "Dir::State::lists=$PWD/lists" -o "Dir::Cache=$PWD/cache" \
        -o "Dir::State::status=$PWD/status" -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1 "$@"
}

# A repository that fails matters only if no other has the packages.
private update || true
private install --yes --download-only --no-install-recommends "$@"
for package in cache/archives/*.deb; do
    dpkg-deb --extract "$package" root
done
