/* Makes the calls that a translating sandbox has to answer in the kernel's place, other than plain
   ones on paths. With arguments, it says how it was started. */
#include "show.h"

static void finish(pid_t child) {
    int status;
    waitpid(child, &status, 0);
    SAY("status %#x\n", status);
}

static void start(const char *path, char **args) {
    pid_t child;
    int error = posix_spawn(&child, path, 0, 0, args, environ);
    error ? (void)SAY("%s: %s\n", path, strerror(error)) : finish(child);
}

static void *replace_process(void *unused) {
    execl("/bin/calls", "from a thread", "x", NULL);
    return 0;
}

static void programs(void) {
    const char *paths[] = {"/bin/calls", "../bin/fixed", "/bin/static", "/bin/script", "/bin/outer",
                           "/bin/orphan", "/bin/text", "/bin/plain", "/bin", "/proc/self/exe"};
    for (int at = 0; at < 10; at++) start(paths[at], (char *[]){"name", "a b", "", 0});
    char *huge = memset(calloc(1, 1 << 20), 'x', (1 << 20) - 1);
    int before = dup(1);
    close(before);
    SHOW(execl("/bin/calls", "name", huge, NULL));
    SAY("descriptors left open: %d\n", dup(1) - before);
    pid_t child = fork();
    if (!child) pthread_create(&(pthread_t){0}, 0, replace_process, 0), pause();
    finish(child);
}

static void identity(void) {
    struct utsname system;
    uid_t ids[3];
    uname(&system), getresuid(ids, ids + 1, ids + 2);
    SAY("%d %d %d %d %d on %s %s\n", getuid(), geteuid(), getgid(), getegid(), ids[2], system.nodename, system.domainname);
    SHOW(seteuid(getuid())), SHOW(setuid(0));
    close(creat("owned", 0644));
    SHOW(chown("owned", 1000, -1)), SHOW(chown("owned", 0, 0)), SHOW(chown("/bin/sh", 1000, 1000));
    struct statx about;
    statx(AT_FDCWD, "owned", 0, STATX_BASIC_STATS, &about);
    SAY("owner %d:%d\n", about.stx_uid, about.stx_gid);
}

static void descriptors(void) {
    char path[64], text[4096] = "";
    int tool = open("/bin/sh", O_RDONLY), folder = open("/data", O_PATH), ends[2];
    SHOW(fchmod(tool, 0700)), SHOW(futimens(tool, 0)), SHOW(fchown(tool, -1, -1));
    sprintf(path, "/dev/fd/%d", tool);
    SAY("%s\n", link_target(path));
    SHOW(open(path, O_WRONLY)), SHOW(chmod(path, 0700)), SHOW(linkat(AT_FDCWD, path, AT_FDCWD, "x", AT_SYMLINK_FOLLOW));
    SHOW(openat(folder, "../bin/sh", O_RDONLY)), SHOW(openat(tool, "x", O_RDONLY)), SHOW(openat(99, "x", O_RDONLY));
    SHOW(fchdir(folder)), SAY("%s %s\n", getcwd(text, sizeof text), link_target("/proc/self/cwd")), chdir("/work");

    sprintf(path, "/proc/self/fd/%d", SHOW(open("/work", O_TMPFILE | O_WRONLY, 0600)));
    SHOW(linkat(AT_FDCWD, path, AT_FDCWD, "named", AT_SYMLINK_FOLLOW));
    SHOW(chmod("named", 0)), SHOW(open("named", O_RDONLY)), SHOW(fchmodat(AT_FDCWD, "named", 0600, AT_SYMLINK_NOFOLLOW));
    symlink("named", "link"), SHOW(fchmodat(AT_FDCWD, "link", 0600, AT_SYMLINK_NOFOLLOW));
    pipe(ends), sprintf(path, "/dev/fd/%d", ends[1]);
    SHOW(write(open(path, O_WRONLY), "x", 1)), SHOW(read(ends[0], text, 1) - 1);

    SHOW(mkfifo("fifo", 0600)), SHOW(open("fifo", O_WRONLY | O_NONBLOCK));
    pid_t child = fork();
    if (!child) _exit(write(open("fifo", O_WRONLY), "y", 1));
    read(open("fifo", O_RDONLY), text, 1), SAY("%c\n", *text), finish(child);
    if (!fork()) open("fifo", O_RDWR), mkfifo("lonely", 0600), _exit(open("lonely", O_RDONLY));

    struct statvfs disk;
    statvfs("/bin", &disk), SAY("read-only %ld\n", disk.f_flag & ST_RDONLY);
    SHOW(close(creat("/dev/shm/x", 0600))), SHOW(creat("/dev/x", 0600)), SHOW(write(open("/dev/full", O_WRONLY), "x", 1));
    SHOW(stat((char *)8, &(struct stat){0})), SHOW(stat(".", (struct stat *)8)), SHOW(stat("", &(struct stat){0}));
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(text, sizeof text, maps) && !strstr(text, "calls")) {}
    SAY("%s", strchr(text, '/'));

#ifdef SYS_getdents
    for (int size = syscall(SYS_getdents, open("/dev", O_RDONLY), text, sizeof text), at = 0; at < size;) {
        int length = *(short *)(text + at + 16);
        if (!strcmp(text + at + 18, "shm")) SAY("shm has kind %d\n", text[at + length - 1]);
        at += length;
    }
#endif
    DIR *many = opendir("/many");
    for (int round = 0, entries = 0; round < 2; round++, rewinddir(many)) {
        while (readdir(many)) entries++;
        SAY("%d entries\n", entries);
    }
}

static void talk(int family, struct sockaddr *address, int size) {
    char name[128] = "", word[8] = "";
    int server = socket(family, SOCK_STREAM, 0), client = socket(family, SOCK_STREAM, 0), length = sizeof name;
    SHOW(connect(socket(family, SOCK_STREAM, 0), address, size));
    SHOW(bind(server, address, size)), SHOW(listen(server, 1)), SHOW(bind(socket(family, SOCK_STREAM, 0), address, size));
    getsockname(server, (struct sockaddr *)name, &length);
    SAY("has its name: %d\n", !memcmp(name, address, size));
    if (SHOW(connect(client, address, size)) < 0) return;
    SHOW(connect(client, address, size)), write(client, "word", 4), close(client);
    int served = accept(server, 0, 0);
    read(served, word, 8), SAY("%s, then %ld\n", word, read(served, word, 8));
}

static void sockets(void) {
    talk(AF_INET, INTERNET("127.0.0.1", 8080)), talk(AF_UNIX, LOCAL("socket")), talk(AF_UNIX, LOCAL("@name"));
    /* A free port is found, given up, and bound again. */
    struct sockaddr_in found;
    int probe = socket(AF_INET, SOCK_STREAM, 0), ends[2];
    bind(probe, INTERNET("0.0.0.0", 0)), getsockname(probe, &found, &(int){sizeof found}), close(probe);
    talk(AF_INET, INTERNET("127.0.0.1", ntohs(found.sin_port)));
    SHOW(bind(socket(AF_INET, SOCK_STREAM, 0), INTERNET("127.0.0.1", 80)));
    SHOW(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends)), SHOW(write(ends[0], "x", 1)), SHOW(read(ends[1], &probe, 4) - 1);
}

static void shared_objects(void) {
    struct { long kind; char text[4]; } message = {1, "hi"};
    SHOW(msgget(7, 0));
    int queue = SHOW(msgget(7, IPC_CREAT | 0600));
    SHOW(msgget(7, IPC_CREAT | IPC_EXCL | 0600)), SHOW(msgsnd(msgget(7, 0), &message, 4, 0));
    SHOW(msgrcv(queue, &message, 4, 0, 0)), SHOW(msgctl(queue, IPC_RMID, 0)), SHOW(msgget(7, 0));
    SHOW(semop(semget(7, 1, IPC_CREAT | 0600), &(struct sembuf){0, 1, 0}, 1));
    SHOW(shmat(shmget(IPC_PRIVATE, 4096, 0600), 0, 0) == (void *)-1 ? -1 : 0);
}

static void signals(void) {
    pid_t child = fork();
    if (!child) pause();
    SHOW(setpriority(PRIO_PROCESS, child, 19)), SHOW(setpgid(child, 0)), SHOW(kill(-child, SIGTERM)), finish(child);
    if (!(child = fork())) raise(SIGUSR1);
    finish(child);
}

int main(int count, char **words) {
    if (count > 1) {
        for (int at = 0; at < count; at++) SAY("[%s]", words[at]);
        sigset_t blocked;
        sigprocmask(SIG_BLOCK, 0, &blocked);
        SAY(" is %s, with descriptor %d free, blocking %d\n", link_target("/proc/self/exe"), dup(1), sigismember(&blocked, SIGINT));
        return 3;
    }
    programs(), identity(), descriptors(), sockets(), shared_objects(), signals();
    SAY("the end\n");
}
