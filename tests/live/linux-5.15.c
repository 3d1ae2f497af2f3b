/* Usage: linux-5.15 COMMAND...
 * Runs a command with the kernel lacking what Linux 5.15 lacks: a seccomp wait that only fatal signals
 * end, a usable Landlock, pidfds for threads, synchronous wake-ups, and the newer system calls. */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define FAIL(error) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))
#define ABSENT_IF(test, number) LOAD(nr), BPF_JUMP(BPF_JMP | (test), number, 0, 1), FAIL(ENOSYS)
#define INVALID_IF(number, test, second) \
    LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ, number, 0, 3), LOAD(args[1]), BPF_JUMP(BPF_JMP | (test), second, 0, 1), FAIL(EINVAL)

enum { LAST_CALL = 448, WAIT_KILLABLE_RECV = 1 << 5, NOTIF_SET_FLAGS = 0x40082104 };

static struct sock_filter program[] = {
    ABSENT_IF(BPF_JGT, LAST_CALL),
    ABSENT_IF(BPF_JEQ, SYS_landlock_create_ruleset),
    INVALID_IF(SYS_seccomp, BPF_JSET, WAIT_KILLABLE_RECV),
    INVALID_IF(SYS_pidfd_open, BPF_JSET, O_EXCL),
    INVALID_IF(SYS_ioctl, BPF_JEQ, NOTIF_SET_FLAGS),
    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
};

int main(int count, char **words) {
    struct sock_fprog filter = {.len = sizeof program / sizeof program[0], .filter = program};
    if (count < 2 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter))
        return 125;
    execvp(words[1], &words[1]);
    perror(words[1]);
    return 127;
}
