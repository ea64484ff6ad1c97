const char *kernels_version() { return "the first version"; }
