/* Makes and enters folders until their path is longer than PATH_MAX. */
#include "show.h"

int main(void) {
    char name[201] = "";
    memset(name, 'x', 200);
    for (int depth = 0; depth < 25; depth++)
        if (mkdir(name, 0777) || chdir(name)) return 1;
}
