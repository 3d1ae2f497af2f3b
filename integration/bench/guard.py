#!/usr/bin/env python3
"""Work under the guard, against no jail, in a repository of 40,000 files. Usage: guard.py BINARY

Run it as an ordinary user. Root's files have another owner in a jail, so git would read them all again at each turn.
"""

import subprocess
from pathlib import Path

from timing import compare, prepare


def main(jail: str) -> None:
    for number in range(40_000):
        file = Path(f"d{number % 20}/e{number % 2000}/f{number}.txt")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"line {number} of some ordinary text\n" * 100)
    headers = "".join(f"#include <{name}.h>\n" for name in ["stdio", "stdlib", "string", "unistd", "pthread", "math"])
    for number in range(8):
        functions = (
            f'int f{n}(int x) {{ while (x < {n}) x = abs(x * 3 + puts("")); return x; }}\n' for n in range(100)
        )
        Path(f"unit{number}.c").write_text(headers + "".join(functions))
    subprocess.run("git init -q && git add -A && git -c gc.auto=0 commit -qm x && sync", shell=True, check=True)
    for title, work in [
        ("git status", "git status"),
        ("A compile of 8 files", "cc -O2 -c -pipe unit?.c && rm unit?.o"),
        ("rg", "rg -c 'line 39999 ' ."),
    ]:
        guarded = {name: [jail, "run", "--deny", rule, "--", "sh", "-c", work] for name, rule in RULES.items()}
        compare(
            title,
            {"no jail": ["sh", "-c", work], "jail, no guard": [jail, "run", "--", "sh", "-c", work]} | guarded,
            11 if "cc" in work else 21,
        )


RULES = {"guard for a path": ".env", "guard for a glob, with its search": "**/*.env"}

if __name__ == "__main__":
    with prepare() as (binary, _):
        main(binary)
