/* Tries what the test has set up outside the sandbox: a file, a process, a port, a socket's path, an
   abstract socket and a message queue. */
#include "show.h"
#include <linux/fs.h>

static int call(int family, int kind, struct sockaddr *address, int size) {
    int own = socket(family, kind, 0);
    return kind == SOCK_DGRAM ? sendto(own, "x", 1, 0, address, size) : connect(own, address, size);
}

int main(int count, char **words) {
    char *file = words[1], *path = words[4], *name = words[5], way[4096];
    int process = atoi(words[2]), port = atoi(words[3]), queue = atoi(words[6]);
    struct stat about;
    symlink(file, "link");
    const char *ways[] = {"%s", "/../../..%s", "/proc/self/root%s", "/proc/self/cwd/../../..%s", "link"};
    for (int at = 0; at < 5; at++) {
        sprintf(way, ways[at], file);
        SHOW(stat(way, &about)), SHOW(open(way, O_RDONLY)), SHOW(open(way, O_PATH)), SHOW(chmod(way, 0));
        SHOW(utimes(way, 0)), SHOW(truncate(way, 0)), SHOW(execl(way, "x", NULL));
    }
    sprintf(way, "/proc/%d/status", process);
    SHOW(stat(way, &about)), SHOW(kill(process, SIGKILL)), SHOW(kill(-process, SIGKILL));
    SHOW(setpriority(PRIO_PROCESS, process, 19)), SHOW(syscall(SYS_pidfd_open, process, 0));
    SHOW(prlimit(process, RLIMIT_NOFILE, &(struct rlimit){0}, 0)), SHOW(fcntl(1, F_SETOWN, process));
    SHOW(call(AF_INET, SOCK_STREAM, INTERNET("127.0.0.1", port)));
    SHOW(call(AF_UNIX, SOCK_STREAM, LOCAL(path))), SHOW(call(AF_UNIX, SOCK_STREAM, LOCAL(name)));
    SHOW(msgsnd(queue, &(long[]){1, 0}, 1, IPC_NOWAIT));
    SHOW(ioctl(open("/bin/sh", O_RDONLY), FS_IOC_SETFLAGS, &(int){FS_NODUMP_FL}));
    /* In namespaces this is sent, to nobody. */
    call(AF_INET, SOCK_DGRAM, INTERNET("127.0.0.1", port));
}
