#!/bin/bash
# A repository is made, changed, packed, cloned and pushed to.
set -euo pipefail
export GIT_CONFIG_NOSYSTEM=1 GIT_{AUTHOR,COMMITTER}_{NAME=Tester,EMAIL=tester@example.com,DATE=2001-02-03T04:05:06Z}

git init -q -b main origin
cd origin
mkdir source
for i in $(seq 200); do echo "file $i" >"source/$i"; done
ln -s source/1 link
install -m 755 /dev/null 'a tool'
git add .
git commit -qm first
git checkout -qb side
seq 10000 >source/2
git mv source/3 renamed
git commit -qam second
git checkout -q main
git rm -q source/4
git commit -qm third
git merge -q --no-edit side
git gc -q
git fsck --strict
cd ..

git clone -q origin linked
git clone -q --bare "file://$PWD/origin" bare
git clone -q --no-local bare streamed
diff -r -x .git origin linked
diff -r -x .git origin streamed
cd streamed
echo more >>renamed
test "$(git status --porcelain)" = " M renamed"
git commit -qam fourth
git push -q
test "$(git -C ../bare rev-list --count main)" = 5
git log --topo-order --format='%H %s'
echo "done"
