# shellcheck shell=bash
# What a volume holds gains nothing on the host by being taken out.
mkdir -p first second/trap outside out
ln -s "$PWD/outside" first/trap && echo planted > second/trap/file
cp /bin/true second/program && chmod 6755 second/program
volume put first > root && volume put second > root

volume get /first/. out
fails 125 'cannot copy /second/./trap: a file is in the way' volume get /second/. out
same "$(ls outside)" ''
same "$(volume ls -l /second/program | cut -c 1-10) $(stat -c %A out/program)" '-rwsr-sr-x -rwxr-xr-x'

# Plain cp does follow such a link.
cp second/trap/file out/trap/ && same "$(ls outside)" file
