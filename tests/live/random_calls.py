"""Usage: random_calls.py SEED COUNT MICROSECONDS

Makes a seeded sequence of file calls in a new directory, and prints each result and then the tree. Unless
MICROSECONDS is 0, a signal whose handler has SA_RESTART arrives that often.
"""

import ctypes
import errno
import fcntl
import os
import random
import signal
import socket
import stat
import struct
import sys

SYS_OPENAT2 = 437
AT_FDCWD = -100
NAMES = ["a", "b", "c", "d"]
OPEN_FLAGS = [os.O_CREAT, os.O_CREAT, os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW, os.O_DIRECTORY]

libc = ctypes.CDLL(None, use_errno=True)
seed, count, period = map(int, sys.argv[1:])
pick = random.Random(seed)


def path():
    names = [pick.choice(NAMES * 6 + ["."]) for _ in range(pick.choice([1, 1, 1, 2, 2, 3]))]
    if pick.random() < 0.05:
        names.insert(1, "..")
    start = pick.choice([""] * 12 + [f"{top}/", "/proc/self/cwd/", f"/dev/fd/{here}/"])
    return start + "/".join(names) + pick.choice([""] * 15 + ["/"])


def base():
    return pick.choice([None, None, here])


def mode():
    return pick.choice([0o777, 0o755, 0o755, 0o750, 0o700])


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def flags():
    chosen = pick.choice([os.O_RDONLY, os.O_WRONLY, os.O_WRONLY, os.O_RDWR]) | os.O_NONBLOCK
    for flag in pick.sample(OPEN_FLAGS, pick.randrange(3)):
        chosen |= flag
    # Kernels differ on this pair.
    return chosen & ~os.O_DIRECTORY if chosen & os.O_CREAT else chosen


def use(fd):
    try:
        state = fcntl.fcntl(fd, fcntl.F_GETFL)
        found = os.fstat(fd)
        if state & os.O_ACCMODE and stat.S_ISREG(found.st_mode):
            os.write(fd, b"data")
        kept = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK
        return fd, state & kept, os.get_inheritable(fd), found.st_mode, stat.S_ISREG(found.st_mode) and found.st_size
    finally:
        os.close(fd)


def openat2(name, how, limits):
    if limits:
        name = name.removeprefix("/proc/self/cwd/").removeprefix(f"/dev/fd/{here}/")
    request = struct.pack("QQQ", how, 0o666 if how & os.O_CREAT else 0, limits)
    while True:
        result = libc.syscall(SYS_OPENAT2, here, name.encode(), request, ctypes.c_size_t(len(request)))
        # With `..`, a rename or a mount anywhere on the machine makes the kernel ask for another try.
        if result >= 0 or ctypes.get_errno() != errno.EAGAIN:
            return use(checked(result))


def renameat2(old, new, how):
    return checked(libc.renameat2(AT_FDCWD, old.encode(), here, new.encode(), how))


def on_descriptor(name, action):
    fd = os.open(name, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return action(fd)
    finally:
        os.close(fd)


def chown(name, **how):
    os.chown(name, -1, os.getgid(), **how)


def bind(name):
    one, other = socket.socketpair()
    with one, other:
        one.bind(name.removeprefix(f"{top}/"))


CALLS = [
    (6, lambda: (lambda *a, **k: use(os.open(*a, **k)), path(), flags(), mode()), lambda: {"dir_fd": base()}),
    (3, lambda: (openat2, path(), flags(), pick.choice([0, 0, 4, 8, 16])), dict),
    (5, lambda: (os.mkdir, path(), mode()), lambda: {"dir_fd": base()}),
    (3, lambda: (os.rmdir, path()), lambda: {"dir_fd": base()}),
    (5, lambda: (os.unlink, path()), lambda: {"dir_fd": base()}),
    (4, lambda: (renameat2, path(), path(), pick.choice([0, 0, 1, 2])), dict),
    (2, lambda: (os.link, path(), path()), lambda: {"src_dir_fd": here, "follow_symlinks": pick.random() < 0.5}),
    (1, lambda: (os.symlink, "/".join(pick.sample(NAMES, pick.choice([1, 1, 2]))), path()), dict),
    (1, lambda: (os.truncate, path(), pick.randrange(9)), dict),
    (1, lambda: (os.chmod, path(), mode()), lambda: {"dir_fd": base()}),
    (1, lambda: (on_descriptor, path(), lambda fd: os.fchmod(fd, 0o711)), dict),
    (1, lambda: (chown, path()), lambda: {"follow_symlinks": pick.random() < 0.5}),
    (1, lambda: (os.setxattr, path(), "user.a", b"x", pick.randrange(3)), dict),
    (1, lambda: (on_descriptor, path(), lambda fd: os.removexattr(fd, "user.a")), dict),
    (0.3, lambda: (os.mkfifo, path()), dict),
    (0.3, lambda: (bind, path()), dict),
    (0.3, lambda: (os.umask, pick.choice([0, 0o022, 0o027, 0o077])), dict),
]


def step():
    _, arguments, keywords = pick.choices(CALLS, [weight for weight, *_ in CALLS])[0]
    (call, *arguments), keywords = arguments(), keywords()
    shown = [argument for argument in arguments if not callable(argument)]
    # The same call twice in a row must not be taken for one that a signal has restarted.
    for _ in range(pick.choice([1, 1, 2])):
        try:
            result = call(*arguments, **keywords)
        except OSError as error:
            result = errno.errorcode.get(error.errno)
        lines.append(f"{call.__name__} {shown} {keywords}: {result}".replace(top, "TOP"))


def describe(directory):
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
        found = entry.stat(follow_symlinks=False)
        size = found.st_size if stat.S_ISREG(found.st_mode) else 0
        attributes = os.listxattr(entry, follow_symlinks=False)
        lines.append(f"{entry.path} {found.st_mode:o} {found.st_nlink} {size} {attributes}")
        if entry.is_dir(follow_symlinks=False):
            describe(entry.path)


os.umask(0o022)
lines = []
descriptors = len(os.listdir("/proc/self/fd"))
signal.signal(signal.SIGALRM, lambda *_: None)
signal.siginterrupt(signal.SIGALRM, False)
signal.setitimer(signal.ITIMER_REAL, period / 1e6, period / 1e6)
start = os.getcwd()
# A tree soon fills up, so each hundred calls get a new one. `..` stays within it.
for turn in range(count // 100):
    top = f"{start}/calls/{turn}/up/top"
    os.makedirs(top)
    os.chdir(top)
    here = os.open(".", os.O_RDONLY)
    for _ in range(100):
        step()
    os.close(here)
signal.setitimer(signal.ITIMER_REAL, 0)
os.chdir(start)
describe("calls")
print(*lines, sep="\n")
print("new descriptors", len(os.listdir("/proc/self/fd")) - descriptors)
