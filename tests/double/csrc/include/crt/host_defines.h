// CUDA's headers include this one, which comes with its compiler and not with
// the wheels that torch depends on. For host code it defines next to nothing.
#pragma once

#define __host__
#define __device__
#define __device_builtin__
#define __cudart_builtin__
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_align__(n) __align__(n)
#define CUDARTAPI
#define CUDARTAPI_CDECL
