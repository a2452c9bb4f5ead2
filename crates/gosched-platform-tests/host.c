/* Runs the tour from the shared library that it is given, between I/O and signals of its own. */

#include <assert.h>
#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

static int ends[2];

static void on_signal(int number) { assert(write(ends[1], &number, sizeof number) == sizeof number); }

static void hear_a_signal(void) {
    int heard;
    assert(raise(SIGUSR1) == 0 && read(ends[0], &heard, sizeof heard) == sizeof heard && heard == SIGUSR1);
}

int main(int count, char **arguments) {
    assert(count == 2 && pipe(ends) == 0 && signal(SIGUSR1, on_signal) != SIG_ERR);
    hear_a_signal();
    void *library = dlopen(arguments[1], RTLD_NOW);
    assert(library);
    ((void (*)(void))dlsym(library, "tour"))();
    hear_a_signal();
}
