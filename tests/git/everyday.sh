#!/bin/sh
# Everyday git, in a clone with `remote.git` and `library` in `.others`. Prints each command's status and output.
export GIT_AUTHOR_DATE='2020-01-01 00:00 +0000' GIT_COMMITTER_DATE='2020-01-01 00:00 +0000' GIT_EDITOR=true
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=protocol.file.allow GIT_CONFIG_VALUE_0=always
while IFS= read -r command; do
  echo "\$ $command"
  sh -c "$command" 2>&1 </dev/null
  echo "status $?"
done <<'END'
git status
git config user.name Other && git config pull.rebase true
echo one > a && git add a && git commit -m a
git mv a b && git commit -m b
git commit --amend -m moved
git switch -c topic
git push -q -u origin topic
git branch -m topic renamed
git fetch --prune
git switch settings
git switch main
git remote add second "$PWD/.others/library"
git fetch -q second
git remote set-url second .others/library
git remote rename second third
git remote remove third
git branch --set-upstream-to origin/settings renamed
git branch --unset-upstream renamed
git tag -a v1 -m v1 && git push -q --tags
echo change >> README && git stash
git stash pop
git pull -q --rebase --autostash origin main
git restore README
git switch -c conflict HEAD~1 && echo other > b && git add b && git commit -m other
git rebase -q main
git checkout --theirs b && git add b && git rebase --continue
git rebase -q -X patience settings
GIT_SEQUENCE_EDITOR='sed -i 2s/pick/fixup/' git rebase -q -i HEAD~3
git switch main
git cherry-pick main..settings
git revert --no-edit HEAD HEAD~1
git reset --hard HEAD~4
git merge -s recursive --no-ff settings
git format-patch -1 --stdout renamed > .git/patch && git checkout -q --detach renamed~1 && git am --whitespace=fix .git/patch
git bisect start main origin/main && git bisect reset main
git submodule add -q ../library deps/lib && git commit -m submodule
git -C deps/lib commit --allow-empty -m inner
git submodule deinit -f deps/lib
git submodule update --init
git mv deps/lib deps/moved && git commit -m moved
git worktree add sub
git -C sub commit --allow-empty -m sub
git worktree move sub side
git worktree remove side
git sparse-checkout set deps
git sparse-checkout disable
git clone -q . copy && rm -rf copy
git init -q fresh && git -C fresh commit --allow-empty -m fresh
git init -q --bare bare.git && git push -q bare.git main
cp -r fresh copied && mv copied moved && git -C moved log --oneline
git init
git notes add -m note
git branch -D conflict
git pull -q origin settings
git gc -q && git pack-refs --all
git clean -ffdq
git rm -q deps/moved && git commit -m removed
git fsck --no-dangling
git for-each-ref && git stash list && git worktree list
git ls-files -sv && git status --short
cat .git/config .git/modules/deps/lib/config
find . -name .git -prune -o -name .others -prune -o -type f -exec cksum {} + | sort -k 3
END
