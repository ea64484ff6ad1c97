/* Lists the folder `many` over and over under a hail of signals, and counts the entries. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
static void tick(int signal) {}
int main(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, 0);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, 0);
    long entries = 0;
    for (int round = 0; round < 300; round++) {
        DIR *folder = opendir("many");
        while (readdir(folder)) entries++;
        closedir(folder);
    }
    printf("%ld", entries);
}
