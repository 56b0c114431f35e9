#pragma once

#include <cudnn.h>

#include <vector>

struct cudnnTensorStruct {
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  std::vector<int> sizes;
  std::vector<int> strides;
};

// A descriptor that holds a `Struct`.
#define CUDNN_DESCRIPTOR(kind, Struct)                       \
  STUB(cudnnCreate##kind##Descriptor, Struct** descriptor) { \
    *descriptor = new Struct();                              \
    return CUDNN_STATUS_SUCCESS;                             \
  }                                                          \
  STUB(cudnnDestroy##kind##Descriptor, Struct* descriptor) { \
    delete descriptor;                                       \
    return CUDNN_STATUS_SUCCESS;                             \
  }

// A descriptor that is never read.
#define CUDNN_EMPTY_DESCRIPTOR(kind)     \
  CREATES(cudnnCreate##kind##Descriptor) \
  SUCCEEDS(cudnnDestroy##kind##Descriptor)
