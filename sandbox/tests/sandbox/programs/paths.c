/* Makes random calls on random paths. The seed is the argument. */
#include "show.h"

static const char *pick(const char **words, int count) { return words[random() % count]; }
#define PICK(...) pick((const char *[]){__VA_ARGS__}, sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *))

static char *any_path(char *path) {
    strcpy(path, PICK("", "", "", "/work/", "/work/", "/tmp/", "/data/", "../", "/proc/self/cwd/"));
    for (int left = random() % 5 / 2; left >= 0; left--) {
        strcat(path, PICK("a", "a", "b", "b", "c", "d", "..", "."));
        if (left || random() % 12 == 0) strcat(path, "/");
    }
    return path;
}

static void describe(int result, struct stat *about) {
    if (show("", result) < 0) return;
    SAY("  %o %d:%d", about->st_mode, about->st_uid, about->st_gid);
    if (!S_ISDIR(about->st_mode)) SAY(" %ld bytes, %ld links", about->st_size, about->st_nlink);
    SAY("%s\n", about->st_mtime == 5 ? " old" : "");
}

int main(int count, char **words) {
    char one[256], two[256];
    struct stat about;
    struct dirent **names;
    srandom(atoi(words[1]));
    for (int step = 0; step < 1500; step++) {
        int call = random() % 20, fd;
        int flags[] = {O_RDONLY, O_WRONLY | O_CREAT, O_RDWR | O_CREAT | O_EXCL, O_WRONLY | O_TRUNC,
                       O_RDONLY | O_DIRECTORY, O_RDONLY | O_NOFOLLOW, O_WRONLY | O_APPEND | O_CREAT};
        int how = flags[random() % 7];
        SAY("%d: call %d on %s and %s", step, call, any_path(one), any_path(two));
        switch (call) {
        case 0: case 1: case 2:
            fd = open(one, how, 0666);
            /* Through a symlink that ends in a slash, the kernel gives another reason for making no file. */
            if (how & O_CREAT && (errno == EISDIR || errno == ENOTDIR)) errno = ENOENT;
            describe(fd < 0 ? fd : fstat(fd, &about), &about);
            write(fd, "x", 1), close(fd);
            break;
        case 3: case 4: show("", mkdir(one, 0777)); break;
        case 5: show("", symlink(two, one)); break;
        case 6: show("", link(one, two)); break;
        case 7: show("", rename(one, two)); break;
        case 8: show("", unlink(one)); break;
        case 9: show("", rmdir(one)); break;
        case 10: describe(stat(one, &about), &about); break;
        case 11: describe(lstat(one, &about), &about); break;
        case 12: SAY(": %s\n", link_target(one)); break;
        case 13: show("", chmod(one, 0700 | random() % 0100)); break;
        case 14: show("", access(one, random() % 8)); break;
        case 15: show("", utimensat(AT_FDCWD, one, (struct timespec[]){{5}, {5}}, random() % 2 * AT_SYMLINK_NOFOLLOW)); break;
        case 16: show("", truncate(one, 3)); break;
        case 17:
            if (show("", chdir(one)) == 0) SAY("  in %s\n", getcwd(two, sizeof two));
            chdir("/work");
            break;
        case 18:
            fd = show("", scandir(one, &names, 0, alphasort));
            for (int at = 0; at < fd; at++) SAY("  %s %d\n", names[at]->d_name, names[at]->d_type);
            break;
        case 19: SAY("\n"), umask(random() % 2 * 027); break;
        }
    }
}
