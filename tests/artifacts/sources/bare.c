// Needs no headers or libraries, so that it links for any machine.
static volatile int counter;

__attribute__((noinline)) static int first(int x) {
#ifdef GROW
    while (x > counter) x = x / 3 + counter;
#endif
    return x + counter;
}

__attribute__((noinline)) static int second(int x) { return x * counter; }

int entry(int x) { return first(x) + second(x); }

#ifdef PATH
// A path of another length moves all that follows it.
int shared;
int elsewhere(const char*, const char*, double);
static double scales[4] = {1.5, 2.5, 3.5, 4.5};

int report(int x) { return elsewhere(__FILE__, "it failed", scales[x & 3]++ * 1.2345) + shared; }
#endif
