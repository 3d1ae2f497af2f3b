"""Makes file calls, ordinary and odd, in a new directory, and prints what each gives."""

import ctypes
import errno
import os
import shutil
import stat
import threading

STEPS = """
os.umask(0o027) and 0
os.mkdir('d', 0o777)
os.mkdir('d')
os.mkdir('e/')
os.mkdir('no/such')
os.mkdir('')
mode('d')
use('d/f', os.O_CREAT | os.O_WRONLY)
mode('d/f')
use('d/f', os.O_CREAT | os.O_EXCL)
use('d/f/', 0)
use('d/f/x', 0)
use('d/f/.', 0)
use('.//d/./f', 0)
use('d/f', os.O_NONBLOCK)
use('d/none', 0)
use('', 0)
os.get_blocking(os.open('d/f', 0))
os.get_blocking(os.open('d', os.O_DIRECTORY))
use('d/g/', os.O_CREAT)
use('d', os.O_WRONLY)
use('d/../d/./f', os.O_RDWR | os.O_APPEND)
use('d/..', os.O_DIRECTORY)
use('/', 0)
use('d/f', os.O_DIRECTORY)
use('x' * 300, os.O_CREAT)
use('x/' * 3000, 0)
use('f', 0, dir_fd=os.open('d', 0))
use('f', 0, dir_fd=999)
use('f', 0, dir_fd=os.open('d/f', 0))
use('/dev/null', os.O_WRONLY | os.O_CREAT | os.O_TRUNC, dir_fd=999)
use('/usr/new', os.O_CREAT)
os.symlink('d/f', 'l')
os.symlink('d', 'ld')
os.symlink('made', 'dangling')
os.symlink('loop', 'loop')
use('l', os.O_NOFOLLOW)
use('ld/', os.O_NOFOLLOW)
use('ld/../l', 0)
use('loop', 0)
use('loop/x', 0)
use('dangling', os.O_CREAT | os.O_EXCL)
use('dangling', os.O_CREAT)
os.link('l', 'l2', follow_symlinks=False)
os.link('l', 'hard', src_dir_fd=os.open('.', 0), follow_symlinks=True)
(mode('l2'), mode('hard'), mode('made'))
os.link('d', 'dirlink')
os.link('hard', '/tmp/elsewhere')
os.link(f'/proc/self/fd/{os.open("d", os.O_TMPFILE | os.O_RDWR)}', 'kept', src_dir_fd=os.open('.', 0))
os.truncate('l', 5)
os.truncate('d', 5)
os.stat('hard').st_size
os.chmod('l', 0o600)
mode('hard')
os.chmod('no', 0o600)
os.mkfifo('fifo')
os.mknod('node')
(mode('fifo'), mode('node'))
use('fifo', os.O_WRONLY | os.O_NONBLOCK)
use('fifo', os.O_RDWR)
os.rename('d', 'd/inside')
os.rename('e', 'd')
os.rename('hard', 'd')
os.rename('e/', 'e2/')
os.rename('hard/', 'h')
os.rename('ld/', 'h')
libc.renameat2(-100, b'e2', -100, b'node', 2)
libc.renameat2(-100, b'e2', -100, b'node', 1)
libc.open(None, 0)
os.unlink('d')
os.unlink('l/')
os.rmdir('d')
os.rmdir('ld/')
os.rmdir('.')
os.rmdir('node/')
os.unlink('l')
os.get_inheritable(libc.open(b'hard', 0))
os.get_inheritable(os.open('hard', 0))
open('/proc/thread-self/stat').read().split()[0] == str(threading.get_native_id())
open('/proc/mounts').readline() != ''
open(f'/dev/fd/{os.memfd_create("m")}').read()
libc.prctl(4, 0)
use('f', 0, dir_fd=os.open('d', 0))
use('hard', 0)
sorted(os.listdir())
"""

libc = ctypes.CDLL(None)


def use(path, flags, **where):
    os.close(os.open(path, flags, 0o666, **where))


def mode(path):
    return stat.filemode(os.lstat(path).st_mode)


def run():
    for step in STEPS.strip().splitlines():
        try:
            print(step, "->", eval(step))
        except OSError as error:
            print(step, "->", errno.errorcode[error.errno])


os.mkdir("scratch")
os.chdir("scratch")
thread = threading.Thread(target=run)
thread.start()
thread.join()
os.chdir("..")
shutil.rmtree("scratch")
