/* Loads each library, and prints whether subnormals still survive. */
#include <dlfcn.h>
#include <fenv.h>
#include <float.h>
#include <stdio.h>

int main(int count, char **paths) {
    for (int i = 1; i < count; i++) {
        fesetenv(FE_DFL_ENV);
        if (!dlopen(paths[i], RTLD_NOW)) {
            fprintf(stderr, "%s\n", dlerror());
            return 1;
        }
        volatile float tiny = FLT_MIN;
        tiny = tiny / 4;
        puts(tiny * 4 == FLT_MIN ? "ieee" : "flushes");
    }
}
