/* The work is done in a signal handler; given an argument, on a stack of its own. */
#include <signal.h>
#include <stdlib.h>

#include "spin.h"

static void handler(int number) { spin(1000000); sink += number; }

APART static void interrupted(void) { raise(SIGUSR1); sink++; }

int main(int count, char **arguments) {
    if (count > 1) sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    /* Another stack is completed from the live process, once the analysis has loaded. */
    while (before(count > 1 ? 3 : 0.3)) interrupted();
}
