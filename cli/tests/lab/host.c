// Runs a test program as a plug-in, so that its librdmacm is outside the global scope.
#include <dlfcn.h>

int main(int argc, char **argv) {
    void *plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    int (*run)(int, char **) = plugin ? dlsym(plugin, "main") : 0;
    return run ? run(argc - 1, argv + 1) : 3;
}
