/* Counts the calls of `stat` that fail while a child keeps sending SIGCHLD. */
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
static void note(int signal) {}
int main(void) {
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = note}, 0);
    if (fork() == 0) for (;;) { kill(getppid(), SIGCHLD); usleep(20); }
    int failures = 0;
    for (int round = 0; round < 20000; round++) failures += stat(".", &(struct stat){0}) != 0;
    printf("%d", failures);
}
