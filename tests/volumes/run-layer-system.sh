# shellcheck shell=bash
# Real programs change the system folders, and the next run finds what they did.
mkdir -p package/DEBIAN package/{etc,usr/bin,usr/share/cloister-test}
printf '%s\n' 'Package: cloister-test' 'Version: 1' 'Architecture: all' 'Maintainer: none' 'Description: a test' \
    > package/DEBIAN/control
printf '#!/bin/sh\necho "# installed" >> /etc/passwd\n' > package/DEBIAN/postinst
printf '#!/bin/sh\ncat /etc/cloister-test\n' > package/usr/bin/cloister-test
chmod 755 package/DEBIAN/postinst package/usr/bin/cloister-test
echo hello > package/etc/cloister-test && echo 'value = 42' > package/usr/share/cloister-test/module.py
dpkg-deb --root-owner-group --build package test.deb > /dev/null
echo 'value = 7' > local.py
before=$(cksum /etc/passwd /usr/bin/tac)

layered() { cloister run --layer vol --key-file key --user 0 --env PATH=/usr/bin:/usr/sbin:/bin:/sbin "$@"; }
layered sh -ec '
    mkdir -p /var/lib/dpkg /var/log && dpkg -i test.deb > /dev/null
    PYTHONPATH=/usr/share/cloister-test python3 -c "import module, local"
    mv /usr/bin/tac /etc/tac && mv /usr/share/perl /opt-perl && rm -r /usr/share/base-files'
same "$(layered cloister-test)" hello
fails 127 'tac: not found on PATH' layered tac
same "$(layered sh -ec '
    tail -n 1 /etc/passwd; echo moved | /etc/tac; ls /opt-perl
    test ! -e /usr/bin/tac -a ! -e /usr/share/perl -a ! -e /usr/share/base-files
    PYTHONPATH=/usr/share/cloister-test python3 -v -c "import module, local" 2>&1 | grep -Ec "(module|local)\..*pyc matches"
    dpkg --purge cloister-test > /dev/null 2>&1; test ! -e /usr/bin/cloister-test')" \
    "$(printf '%s\n' '# installed' moved "$(ls /usr/share/perl)" 2)"
same "$(cksum /etc/passwd /usr/bin/tac)" "$before"
test ! -e /usr/bin/cloister-test -a ! -e __pycache__ -a -d /usr/share/base-files

# No run can leave the next without its mounts, and permissions hold.
fails 1 'Device or resource busy' layered mv /var /elsewhere
fails 1 'Permission denied' cloister run --layer vol --key-file key --user 4321 touch /usr/file
mkdir granted && layered sh -c 'mkdir /data && touch /data/own /file'
same "$(layered --rw granted:/data/out --ro package:/data/in sh -c 'touch /data/out/file; ls /data')" $'in\nout\nown'
test -e granted/file
fails 125 "cannot put /file/out in the program's file tree" layered --rw granted:/file/out true
# A run that fails for want of a grant is still told which.
fails 2 '--ro /var/cache' layered ls /var/cache

cloister volume create data --key-file key > /dev/null && cloister volume put data --key-file key local.py > /dev/null
fails 125 'cannot use data as a layer: it holds other files' cloister run --layer data --key-file key true
