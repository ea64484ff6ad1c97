/* Keeps swapping a folder for a symlink to the argument, a folder outside the sandbox, while it uses
   a file in it. Prints how often it got the file outside, and whether it ever got its own. */
#include "show.h"

static void *swap(void *unused) {
    for (;;) renameat2(AT_FDCWD, "a", AT_FDCWD, "b", RENAME_EXCHANGE);
}

int main(int count, char **words) {
    int outside = 0, inside = 0;
    struct stat about;
    mkdir("a", 0777), close(creat("a/file", 0600)), symlink(words[1], "b");
    pthread_create(&(pthread_t){0}, 0, swap, 0);
    for (int round = 0; round < 1000 || !inside; round++) {
        if (stat("a/file", &about) == 0) about.st_size ? outside++ : inside++;
        chmod("a/file", 0);
    }
    SAY("%d %d", outside, inside > 0);
}
