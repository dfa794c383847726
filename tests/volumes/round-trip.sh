# shellcheck shell=bash
# What is put in comes out the same.
mkdir -p 'tree/a folder/déjà vu' tree/empty tree/closed
noise 3000000 > 'tree/a folder/large'
echo 'plain words' > 'tree/a folder/déjà vu/plain name'
touch tree/nothing tree/$'line\nbreak' tree/$'\xff\e[2J' tree/closed/inside
truncate -s 100M tree/sparse && echo middle | dd of=tree/sparse bs=1 seek=50000000 conv=notrunc status=none
ln 'tree/a folder/large' tree/hard && ln -s /nowhere tree/soft && mkfifo tree/pipe
chmod 400 tree/nothing && chmod 1777 tree/empty && chmod 500 tree/closed
touch -d '1960-02-03 04:05:06.789 UTC' tree/nothing
[ "$(id -u)" != 0 ] || chown -h 12:34 tree/soft tree/empty
has_attributes=$(/usr/bin/python3 -c 'import os; os.setxattr("tree/hard", "user.note", b"kept"); print("yes")' || true)

volume put tree > root
volume get /tree copy
same "$(describe copy)" "$(describe tree)"
[ "$(stat -c %s vol)" -lt 20000000 ]
[ "$(stat -c %b copy/sparse)" -lt 1000 ]
[ -z "$has_attributes" ] || /usr/bin/python3 -c 'import os; assert os.getxattr("copy/hard", "user.note") == b"kept"'
same "$(grep -c plain vol)" 0
same "$(stat -c %a key vol)" $'600\n600'
chmod 700 tree/closed copy/closed

same "$(volume ls)" tree
same "$(volume ls -R 'tree/a folder')" $'déjà vu\ndéjà vu/plain name\nlarge'
same "$(volume ls tree | tail -n 6)" $'line\\nbreak\nnothing\npipe\nsoft\nsparse\n\\xff\\u{1b}[2J'
same "$(volume ls -l tree/nothing | tr -s ' ')" "-r-------- $(id -u) $(id -g) 0 1960-02-03T04:05:06Z tree/nothing"
same "$(volume check 2> /dev/null)" "$(cat root)"

# Where things land.
echo one > file
volume put file /new/folder/ > root
volume put file /new/renamed > root
volume put 'tree/a folder/.' /new > root
echo two | volume put - /new/renamed > root
same "$(volume ls -R /new)" $'déjà vu\ndéjà vu/plain name\nfolder\nfolder/file\nlarge\nrenamed'
same "$(volume get /new/renamed -)" two
mkdir out && volume get /new/folder out && volume get /new/folder/. out && volume get / all
same "$(cat out/folder/file out/file all/new/renamed)" $'one\none\ntwo'
chmod 700 all/tree/closed

# Space is used again.
size=$(stat -c %s vol)
for _ in 1 2 3 4 5; do
    volume rm -r /tree > root
    volume put tree > root
done
[ "$(stat -c %s vol)" -lt $((size + 3000000)) ]
volume rm -r /tree > root
same "$(volume ls)" new
