// One translation unit, since parsing libtorch's headers takes most of the time to compile each file.
#include "convolution.cpp"
#include "cpu.cpp"
#include "dispatch.cpp"
#include "profiler.cpp"
