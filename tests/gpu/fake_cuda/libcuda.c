/* cuda-bindings finds every function of the driver through this one. fake_libcuda.py answers. */
void *(*find_function)(const char *name);

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long flags, int *status) {
    *function = find_function(name);
    if (status) *status = !*function;
    return 0;
}
