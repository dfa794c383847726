# shellcheck shell=bash
# The commands of docs/tutorial-postgresql.md, with an image that is made here from Debian's PostgreSQL.

bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
add_programs tree "$bin"/{postgres,initdb} "${bin%bin}"lib/{plpgsql,dict_snowball}.so /usr/bin/{dash,locale}
mkdir -p tree/{bin,etc,var/lib/postgresql/data,var/run/postgresql}
cp -r --parents "/usr/share/postgresql/$(basename "${bin%/bin}")" /usr/share/zoneinfo tree
cp --remove-destination /usr/share/postgresql/*/postgresql.conf.sample tree/usr/share/postgresql/*/
ln -s /usr/bin/dash tree/bin/sh
echo 'postgres:x:999:999::/var/lib/postgresql:/bin/sh' > tree/etc/passwd
echo 'postgres:x:999:' > tree/etc/group
cat > tree/bin/start << 'END'
#!/bin/sh
set -e
if [ ! -s "$PGDATA/PG_VERSION" ]; then
    echo "$POSTGRES_PASSWORD" > /tmp/password
    initdb --auth scram-sha-256 --pwfile /tmp/password
    echo "listen_addresses = '*'" >> "$PGDATA/postgresql.conf"
fi
exec "$@"
END
chmod +x tree/bin/start
make_image postgres "{\"Entrypoint\":[\"/bin/start\"],\"Cmd\":[\"postgres\"],\"StopSignal\":\"SIGINT\",
    \"Env\":[\"PATH=$bin:/usr/bin\",\"PGDATA=/var/lib/postgresql/data\"],\"Volumes\":{\"/var/lib/postgresql/data\":{}}}" tree

tutorial tutorial-postgresql.md > commands
# shellcheck source=/dev/null
source commands > output 2>&1 || { tail -n 30 output >&2 && false; }
for words in 'accepted localhost' 'yesterday, today over TLS' 'the volume was rolled back' 'status 125' '"event":"rollback"'; do
    grep -qF "$words" output || { tail -n 30 output >&2 && false; }
done
same "$(grep -ac yesterday db.vol)" 0
