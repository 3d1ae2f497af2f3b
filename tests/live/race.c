/* Usage: race plain|buffer|link TRIES|until
 * Opens a path that may be a.env or a.txt, and prints how often it read each.
 * `until` stops at the first decoy. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static _Alignas(8) char path[8] = "a.env";

static void *change_buffer(void *unused) {
    for (unsigned long turn = 0;; turn++) {
        unsigned long word = 0;
        memcpy(&word, turn % 2 ? "a.env" : "a.txt", 5);
        __atomic_store_n((unsigned long *)path, word, __ATOMIC_RELAXED);
    }
    return unused;
}

static void *change_link(void *unused) {
    for (unsigned long turn = 0;; turn++) {
        if (symlink(turn % 2 ? "a.env" : "a.txt", "new-link") != 0) unlink("new-link");
        rename("new-link", "link");
    }
    return unused;
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    pthread_t thread;
    if (strcmp(arguments[1], "buffer") == 0) pthread_create(&thread, NULL, change_buffer, NULL);
    if (strcmp(arguments[1], "link") == 0) {
        strcpy(path, "link");
        pthread_create(&thread, NULL, change_link, NULL);
    }
    int until = strcmp(arguments[2], "until") == 0;
    long tries = until ? 10000000 : atol(arguments[2]), leaks = 0, reads = 0;
    while (tries-- > 0 && !(until && leaks)) {
        char first = 0;
        int file = open(path, O_RDONLY);
        if (file >= 0 && read(file, &first, 1) == 1) ++*(first == 'd' ? &leaks : &reads);
        if (file >= 0) close(file);
    }
    printf("%ld %ld\n", leaks, reads);
    return 0;
}
