/* Holds a pod's namespaces open. Where a pod shares its processes, this is their PID 1, so orphans must be reaped. */
#include <signal.h>
#include <unistd.h>

static void leave(int number) {
    (void)number;
    _exit(0);
}

int main(void) {
    signal(SIGCHLD, SIG_IGN);
    signal(SIGINT, leave);
    signal(SIGTERM, leave);
    for (;;)
        pause();
}
