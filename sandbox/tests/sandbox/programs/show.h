/* What the test programs share: each prints its calls and what came of them. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

static long show(const char *call, long result) {
    dprintf(1, "%s: %s\n", call, result < 0 ? strerror(errno) : "ok");
    return result;
}
#define SHOW(call) show(#call, (long)(call))
#define SAY(...) dprintf(1, __VA_ARGS__)

static const char *link_target(const char *path) {
    static char target[4096];
    long size = readlink(path, target, sizeof target - 1);
    return size < 0 ? strerror(errno) : (target[size] = 0, target);
}

static struct sockaddr *internet(const char *host, int port) {
    static struct sockaddr_in address;
    address = (struct sockaddr_in){AF_INET, htons(port), {inet_addr(host)}};
    return (struct sockaddr *)&address;
}
#define INTERNET(host, port) internet(host, port), sizeof(struct sockaddr_in)

/* A name that starts with @ is abstract. */
static struct sockaddr *local(const char *name) {
    static struct sockaddr_un address;
    address = (struct sockaddr_un){AF_UNIX};
    strcpy(address.sun_path, name);
    if (*name == '@') *address.sun_path = 0;
    return (struct sockaddr *)&address;
}
#define LOCAL(name) local(name), 2 + strlen(name)
